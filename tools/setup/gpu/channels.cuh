// Loops and sums over the channels of a blob, from which the other headers make their kernels.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "caffe/blob.hpp"
#include "caffe/common.hpp"

namespace caffe {
namespace quick {

template <typename Dtype>
using Parameters = vector<shared_ptr<Blob<Dtype>>>;

// The `State` of this thread on its current GPU.
template <class State>
State& on_this_device() {
  static thread_local std::map<int, State> states;
  int device;
  CUDA_CHECK(cudaGetDevice(&device));
  return states[device];
}

// Memory that all layers share, since they run one after another. It grows to the largest need.
class Workspace {
 public:
  // Returns NULL if the GPU has no room.
  void* reserve(size_t bytes) {
    if (memory_ && bytes <= bytes_) return memory_;
    CUDA_CHECK(cudaFree(memory_));
    bytes_ = std::max(bytes, size_t(1) << 20);
    if (cudaMalloc(&memory_, bytes_) != cudaSuccess) {
      cudaGetLastError();  // clears it
      memory_ = NULL;
    }
    return memory_;
  }

 private:
  void* memory_ = NULL;
  size_t bytes_ = 0;
};

inline void* workspace(size_t bytes) {
  void* memory = on_this_device<Workspace>().reserve(bytes);
  CHECK(memory) << "out of memory on the GPU";
  return memory;
}

// A blob seen as images x channels x pixels.
struct Maps {
  int images, channels, pixels;

  int per_channel() const { return images * pixels; }
};

template <typename Dtype>
Maps maps_of(const Blob<Dtype>& blob) {
  const int images = blob.shape(0), channels = blob.num_axes() > 1 ? blob.shape(1) : 1;
  return {images, channels, blob.count() / (images * channels)};
}

const int kThreads = 256;
const int kValuesPerThread = 4;
const int kWarp = 32;
const int kBlocksToFillAGpu = 2048;

template <class Job>
__global__ void ForEach(unsigned count, unsigned channels, unsigned pixels, Job job) {
#pragma unroll
  for (unsigned turn = 0; turn < kValuesPerThread; ++turn) {
    const unsigned index = (blockIdx.x * kValuesPerThread + turn) * kThreads + threadIdx.x;
    if (index < count) job(index, index / pixels % channels);
  }
}

// Calls job(index, channel) for each value.
template <class Job>
void for_each(Maps maps, Job job) {
  const int count = maps.channels * maps.per_channel();
  ForEach<<<(count - 1) / (kThreads * kValuesPerThread) + 1, kThreads>>>(count, maps.channels, maps.pixels, job);
  CUDA_POST_KERNEL_CHECK;
}

// The total of all the threads of a warp, in its first thread.
__device__ inline double2 warp_total(double2 sums) {
  for (int distance = kWarp / 2; distance; distance /= 2) {
    sums.x += __shfl_down_sync(~0u, sums.x, distance);
    sums.y += __shfl_down_sync(~0u, sums.y, distance);
  }
  return sums;
}

// Block (c, p) sums part p of channel c.
template <typename Dtype>
__global__ void SumParts(unsigned per_channel, unsigned pixels, const Dtype* a, const Dtype* b, double2* parts) {
  double2 sums = {0, 0};
#pragma unroll 4
  for (unsigned k = blockIdx.y * kThreads + threadIdx.x; k < per_channel; k += gridDim.y * kThreads) {
    const unsigned index = (k / pixels * gridDim.x + blockIdx.x) * pixels + k % pixels;
    const double value = a[index];
    sums.x += value;
    sums.y += value * b[index];
  }
  __shared__ double2 of_warps[kThreads / kWarp];
  sums = warp_total(sums);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = sums;
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  sums = warp_total(threadIdx.x < kThreads / kWarp ? of_warps[threadIdx.x] : double2{0, 0});
  if (threadIdx.x == 0) parts[blockIdx.x * gridDim.y + blockIdx.y] = sums;
}

// One warp a channel.
template <class Finish>
__global__ void JoinParts(int count, const double2* parts, Finish finish) {
  double2 sums = {0, 0};
  for (int part = threadIdx.x; part < count; part += kWarp) {
    sums.x += parts[blockIdx.x * count + part].x;
    sums.y += parts[blockIdx.x * count + part].y;
  }
  sums = warp_total(sums);
  if (threadIdx.x == 0) finish(blockIdx.x, sums.x, sums.y);
}

// Calls finish(channel, sum of a, sum of a * b) for each channel. The order of the additions is fixed, so that
// a run can be repeated exactly.
template <typename Dtype, class Finish>
void sum_channels(Maps maps, const Dtype* a, const Dtype* b, Finish finish) {
  const int worth_a_block = maps.per_channel() / (kThreads * kValuesPerThread);
  const int count = std::max(1, std::min(kBlocksToFillAGpu / maps.channels, worth_a_block));
  double2* parts = static_cast<double2*>(workspace(sizeof(double2) * maps.channels * count));
  SumParts<<<dim3(maps.channels, count), kThreads>>>(maps.per_channel(), maps.pixels, a, b, parts);
  JoinParts<<<maps.channels, kWarp>>>(count, parts, finish);
  CUDA_POST_KERNEL_CHECK;
}

}  // namespace quick
}  // namespace caffe
