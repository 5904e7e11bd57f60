// BatchNorm, and the backward pass of Scale, in few passes over the maps and with no wait for the host.
#pragma once

#include "caffe/quick/channels.cuh"

namespace caffe {
namespace quick {

// `stored` are the layer's running sums of means and of variances, and the weight of those sums.
// `deviations` and `normalized` are kept for the backward pass.
template <typename Dtype>
void batch_norm_forward(const Blob<Dtype>& bottom, Blob<Dtype>* top, const Parameters<Dtype>& stored, bool use_stored,
                        Dtype memory, Dtype eps, Blob<Dtype>* means, Blob<Dtype>* deviations, Blob<Dtype>* normalized) {
  const Maps maps = maps_of(bottom);
  const Dtype* x = bottom.gpu_data();
  Dtype *mean = means->mutable_gpu_data(), *deviation = deviations->mutable_gpu_data();
  Dtype *mean_sum = stored[0]->mutable_gpu_data(), *variance_sum = stored[1]->mutable_gpu_data();
  Dtype* weight = stored[2]->mutable_gpu_data();
  if (use_stored) {
    for_each({1, maps.channels, 1}, [=] __device__(int, int c) {
      const Dtype factor = *weight == 0 ? 0 : 1 / *weight;
      mean[c] = mean_sum[c] * factor;
      deviation[c] = sqrt(variance_sum[c] * factor + eps);
    });
  } else {
    const double count = maps.per_channel(), unbias = count > 1 ? count / (count - 1) : 1;
    sum_channels(maps, x, x, [=] __device__(int c, double sum, double sum_of_squares) {
      const double average = sum / count, difference = sum_of_squares / count - average * average;
      const double variance = difference < 0 ? 0 : difference;
      mean[c] = average;
      deviation[c] = sqrt(variance + eps);
      mean_sum[c] = memory * mean_sum[c] + average;
      variance_sum[c] = memory * variance_sum[c] + unbias * variance;
      if (c == 0) *weight = memory * *weight + 1;
    });
  }
  // A later layer may overwrite the top in place.
  Dtype *y = top->mutable_gpu_data(), *copy = use_stored ? NULL : normalized->mutable_gpu_data();
  for_each(maps, [=] __device__(int i, int c) {
    const Dtype value = (x[i] - mean[c]) / deviation[c];
    y[i] = value;
    if (copy) copy[i] = value;
  });
}

// dx = (dy - mean(dy) - y mean(dy y)) / deviation. The data and the diff of `spare` hold the two means.
template <typename Dtype>
void batch_norm_backward(const Blob<Dtype>& top, Blob<Dtype>* bottom, bool use_stored, const Blob<Dtype>& deviations,
                         const Blob<Dtype>& normalized, Blob<Dtype>* spare) {
  const Maps maps = maps_of(top);
  const Dtype *dy = top.gpu_diff(), *deviation = deviations.gpu_data();
  Dtype* dx = bottom->mutable_gpu_diff();
  if (use_stored) {
    for_each(maps, [=] __device__(int i, int c) { dx[i] = dy[i] / deviation[c]; });
    return;
  }
  const Dtype* y = normalized.gpu_data();
  Dtype *mean_dy = spare->mutable_gpu_data(), *mean_dy_y = spare->mutable_gpu_diff();
  const double count = maps.per_channel();
  sum_channels(maps, dy, y, [=] __device__(int c, double sum, double sum_of_products) {
    mean_dy[c] = sum / count;
    mean_dy_y[c] = sum_of_products / count;
  });
  for_each(maps, [=] __device__(int i, int c) { dx[i] = (dy[i] - mean_dy[c] - y[i] * mean_dy_y[c]) / deviation[c]; });
}

// `parameters` are the factors and perhaps the biases. `bottom` is NULL if it needs no gradient.
template <typename Dtype>
void scale_backward(Maps maps, const Blob<Dtype>& top, const Blob<Dtype>& input, Blob<Dtype>* bottom,
                    const Parameters<Dtype>& parameters, const vector<bool>& learns) {
  const Dtype *dy = top.gpu_diff(), *factor = parameters[0]->gpu_data();
  Dtype* d_factor = learns[0] ? parameters[0]->mutable_gpu_diff() : NULL;
  Dtype* d_bias = parameters.size() > 1 && learns[1] ? parameters[1]->mutable_gpu_diff() : NULL;
  if (d_factor || d_bias) {
    sum_channels(maps, dy, input.gpu_data(), [=] __device__(int c, double sum, double sum_of_products) {
      if (d_factor) d_factor[c] += sum_of_products;
      if (d_bias) d_bias[c] += sum;
    });
  }
  if (!bottom) return;
  Dtype* dx = bottom->mutable_gpu_diff();
  for_each(maps, [=] __device__(int i, int c) { dx[i] = dy[i] * factor[c]; });
}

}  // namespace quick
}  // namespace caffe
