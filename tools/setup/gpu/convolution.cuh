// Two-dimensional convolution through cuDNN 9: one call for the whole batch and all groups.
// Nothing of cuDNN is touched before a layer runs on a GPU, so CPU mode needs none.
#pragma once

#include <cudnn.h>

#include "caffe/quick/channels.cuh"

#define CHECK_CUDNN(call) \
  do { \
    const cudnnStatus_t status = (call); \
    CHECK(status == CUDNN_STATUS_SUCCESS) << #call << ": " << cudnnGetErrorString(status); \
  } while (0)

namespace caffe {
namespace quick {

const size_t kLargestWorkspace = size_t(1) << 30;
const int kMostAlgorithms = 16;

// How to do one of the three passes.
template <class Algorithm>
struct Method {
  bool is_chosen = false;
  Algorithm algorithm;
  size_t bytes;  // of workspace
};

// What cuDNN has to know of a convolution. Layers of the same geometry share one.
struct Plan {
  cudnnTensorDescriptor_t x = NULL, y = NULL;
  cudnnFilterDescriptor_t filters = NULL;
  cudnnConvolutionDescriptor_t convolution = NULL;
  Method<cudnnConvolutionFwdAlgo_t> forward;
  Method<cudnnConvolutionBwdFilterAlgo_t> to_filters;
  Method<cudnnConvolutionBwdDataAlgo_t> to_input;
};

struct Cudnn {
  cudnnHandle_t handle;
  std::map<vector<int>, Plan> plans;

  Cudnn() { CHECK_CUDNN(cudnnCreate(&handle)); }
};

// Takes the first algorithm in cuDNN's ranking that fits in memory and always gives the same result. Timing the
// candidates would cost seconds for each new shape, and two runs of one seed could then choose differently.
template <class Candidate, class Algorithm, class Rank, class Measure, class... Descriptors>
void choose(Method<Algorithm>* method, Rank rank, Measure measure, Descriptors... descriptors) {
  if (method->is_chosen) return;
  const cudnnHandle_t handle = on_this_device<Cudnn>().handle;
  Candidate candidates[kMostAlgorithms];
  int count;
  CHECK_CUDNN(rank(handle, descriptors..., kMostAlgorithms, &count, candidates));
  for (cudnnDeterminism_t wanted : {CUDNN_DETERMINISTIC, CUDNN_NON_DETERMINISTIC}) {
    for (const Candidate* each = candidates; each < candidates + count; ++each) {
      method->algorithm = each->algo;
      method->is_chosen = each->status == CUDNN_STATUS_SUCCESS && each->determinism == wanted &&
                          measure(handle, descriptors..., each->algo, &method->bytes) == CUDNN_STATUS_SUCCESS &&
                          method->bytes <= kLargestWorkspace && on_this_device<Workspace>().reserve(method->bytes);
      if (method->is_chosen) return;
    }
  }
  LOG(FATAL) << "cuDNN has no algorithm for this convolution that fits in the GPU's memory";
}

template <typename Dtype>
struct Convolution {
  const Parameters<Dtype>& parameters;  // the filters, and perhaps the biases
  const int *pad, *stride, *dilation;
  int groups;
  Phase phase;

  // Caffe gives a strided convolution one output even on a map smaller than its kernel. cuDNN refuses that.
  bool fits(const Blob<Dtype>& bottom) const {
    for (int axis = 0; axis < 2; ++axis) {
      if (bottom.shape(2 + axis) + 2 * pad[axis] <= dilation[axis] * (parameters[0]->shape(2 + axis) - 1)) return false;
    }
    return true;
  }

  Plan& plan_for(const Blob<Dtype>& bottom, const Blob<Dtype>& top) const {
    const cudnnDataType_t type = sizeof(Dtype) == sizeof(float) ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
    const vector<int> &x = bottom.shape(), &y = top.shape(), &w = parameters[0]->shape();
    Plan& plan = on_this_device<Cudnn>().plans[{x[0], x[1], x[2], x[3], w[0], w[1], w[2], w[3], pad[0], pad[1],
                                                stride[0], stride[1], dilation[0], dilation[1], type, phase}];
    if (plan.convolution) return plan;
    CHECK_CUDNN(cudnnCreateTensorDescriptor(&plan.x));
    CHECK_CUDNN(cudnnSetTensor4dDescriptor(plan.x, CUDNN_TENSOR_NCHW, type, x[0], x[1], x[2], x[3]));
    CHECK_CUDNN(cudnnCreateTensorDescriptor(&plan.y));
    CHECK_CUDNN(cudnnSetTensor4dDescriptor(plan.y, CUDNN_TENSOR_NCHW, type, y[0], y[1], y[2], y[3]));
    CHECK_CUDNN(cudnnCreateFilterDescriptor(&plan.filters));
    CHECK_CUDNN(cudnnSetFilter4dDescriptor(plan.filters, type, CUDNN_TENSOR_NCHW, w[0], w[1], w[2], w[3]));
    CHECK_CUDNN(cudnnCreateConvolutionDescriptor(&plan.convolution));
    CHECK_CUDNN(cudnnSetConvolution2dDescriptor(plan.convolution, pad[0], pad[1], stride[0], stride[1], dilation[0],
                                                dilation[1], CUDNN_CROSS_CORRELATION, type));
    CHECK_CUDNN(cudnnSetConvolutionGroupCount(plan.convolution, groups));
    // Training may round to TF32. Inference may not, so that a model's embeddings are the same on any device.
    CHECK_CUDNN(cudnnSetConvolutionMathType(plan.convolution, phase == TRAIN ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));
    return plan;
  }

  void forward(const vector<Blob<Dtype>*>& bottom, const vector<Blob<Dtype>*>& top) const {
    const Dtype one = 1, zero = 0;
    for (int k = 0; k < bottom.size(); ++k) {
      Plan& plan = plan_for(*bottom[k], *top[k]);
      auto& method = plan.forward;
      choose<cudnnConvolutionFwdAlgoPerf_t>(&method, cudnnGetConvolutionForwardAlgorithm_v7,
                                            cudnnGetConvolutionForwardWorkspaceSize, plan.x, plan.filters,
                                            plan.convolution, plan.y);
      Dtype* y = top[k]->mutable_gpu_data();
      CHECK_CUDNN(cudnnConvolutionForward(on_this_device<Cudnn>().handle, &one, plan.x, bottom[k]->gpu_data(),
                                          plan.filters, parameters[0]->gpu_data(), plan.convolution, method.algorithm,
                                          workspace(method.bytes), method.bytes, &zero, plan.y, y));
      if (parameters.size() == 1) continue;
      const Dtype* bias = parameters[1]->gpu_data();
      for_each(maps_of(*top[k]), [=] __device__(int i, int c) { y[i] += bias[c]; });
    }
  }

  void backward(const vector<Blob<Dtype>*>& top, const vector<bool>& propagate_down,
                const vector<Blob<Dtype>*>& bottom, const vector<bool>& learns) const {
    const Dtype one = 1, zero = 0;
    const cudnnHandle_t handle = on_this_device<Cudnn>().handle;
    for (int k = 0; k < top.size(); ++k) {
      Plan& plan = plan_for(*bottom[k], *top[k]);
      const Dtype* dy = top[k]->gpu_diff();
      if (parameters.size() > 1 && learns[1]) {
        Dtype* d_bias = parameters[1]->mutable_gpu_diff();
        sum_channels(maps_of(*top[k]), dy, dy, [=] __device__(int c, double sum, double) { d_bias[c] += sum; });
      }
      if (learns[0]) {
        auto& method = plan.to_filters;
        choose<cudnnConvolutionBwdFilterAlgoPerf_t>(&method, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                    cudnnGetConvolutionBackwardFilterWorkspaceSize, plan.x, plan.y,
                                                    plan.convolution, plan.filters);
        CHECK_CUDNN(cudnnConvolutionBackwardFilter(handle, &one, plan.x, bottom[k]->gpu_data(), plan.y, dy,
                                                   plan.convolution, method.algorithm, workspace(method.bytes),
                                                   method.bytes, &one, plan.filters,
                                                   parameters[0]->mutable_gpu_diff()));
      }
      if (propagate_down[k]) {
        auto& method = plan.to_input;
        choose<cudnnConvolutionBwdDataAlgoPerf_t>(&method, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                  cudnnGetConvolutionBackwardDataWorkspaceSize, plan.filters, plan.y,
                                                  plan.convolution, plan.x);
        CHECK_CUDNN(cudnnConvolutionBackwardData(handle, &one, plan.filters, parameters[0]->gpu_data(), plan.y, dy,
                                                 plan.convolution, method.algorithm, workspace(method.bytes),
                                                 method.bytes, &zero, plan.x, bottom[k]->mutable_gpu_diff()));
      }
    }
  }
};

}  // namespace quick
}  // namespace caffe
