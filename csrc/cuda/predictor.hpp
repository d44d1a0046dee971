// Decision values and labels on the GPU. Host compilers can include this.
#pragma once

#include <memory>

#include "core/model.hpp"
#include "cuda/device.hpp"

namespace cusvm::cuda {

// A row's result does not depend on the other rows of its batch. A predictor is thread-safe.
template <class T>
class Predictor {
 public:
  Predictor(const Model& model, const Device& device, ThreadPool& pool);
  ~Predictor();

  const Schedule<T>& schedule() const { return schedule_; }
  // `outputs` must be in GPU memory if `input` is, and otherwise in host memory.
  void predict(const Input& input, const Outputs& outputs, ThreadPool& pool) const;

 private:
  struct DeviceModel;

  const int device_id_;
  Schedule<T> schedule_;
  std::unique_ptr<const DeviceModel> device_model_;
};

}  // namespace cusvm::cuda
