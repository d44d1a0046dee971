// HOG and scanning, for both extension modules. Each device's functions are found by
// argument-dependent lookup on its Device.
#pragma once

#include <climits>

#include "bindings/convert.hpp"
#include "vision/align.hpp"
#include "vision/scan.hpp"

namespace cusvm::bindings {

inline Hog read_hog(py::handle spec) {
  const auto [bin_count, cell_size, is_signed, local_weight, global_weight, epsilon] =
      spec.cast<std::tuple<int, int, bool, float, float, float>>();
  require(0 < bin_count && bin_count <= kMaxBinCount && cell_size > 0 && epsilon > 0,
          "HOG settings: bin_count, cell_size or epsilon is out of range");
  Hog hog{bin_count, cell_size, is_signed, local_weight, global_weight, epsilon};
  hog.set_directions();
  return hog;
}

inline Size to_image_size(int64_t width, int64_t height, int min_side) {
  require(min_side <= width && min_side <= height && width * height <= INT_MAX,
          "image size: a side is too short, or the pixel count exceeds INT_MAX");
  return {int(width), int(height)};
}

inline GreyImage read_grey(Reader& reader, py::handle image, int min_side = 2) {
  const auto [height, width] = image.attr("shape").cast<std::pair<int, int>>();
  return {reader.read_array<uint8_t>(image).data(), to_image_size(width, height, min_side)};
}

inline PyramidLevel read_level(Reader& reader, const Hog& hog, py::handle spec) {
  const GreyImage grey = read_grey(reader, spec[py::int_(0)], hog.cell_size);
  const auto colour = reader.read_array<uint8_t>(spec[py::int_(1)]);
  require(hog.bin_count == kScanBinCount && hog.cell_size == kScanCellSize && !hog.is_signed &&
              hog.global_weight == 0,
          "HOG settings: a scan supports only the locator's bins and cell size");
  require_equal(colour.size(), 3 * grey.size.to_cells(hog.cell_size).area(),
                "size of the colour map");
  return {grey, colour.data()};
}

template <class T>
std::span<const T> read_records(Reader& reader, py::handle array) {
  const auto values = reader.read_array<double>(array);
  return {reinterpret_cast<const T*>(values.data()), values.size_bytes() / sizeof(T)};
}

inline WindowDescriptor read_descriptor(py::handle spec) {
  const auto [width, height, settings, margin] =
      spec.cast<std::tuple<int, int, py::object, std::pair<double, double>>>();
  const Hog hog = read_hog(settings);
  return {to_image_size(width, height, hog.cell_size), hog, {margin.first, margin.second}};
}

inline const float* read_weights(Reader& reader, py::handle array, int64_t feature_count,
                                 int output_count) {
  const auto weights = reader.read_array<float>(array);
  require_equal(weights.size(), (feature_count + 1) * output_count, "number of weights");
  return weights.data();
}

inline AlignmentStage read_stage(Reader& reader, py::handle spec) {
  const auto [settings, weights, rejector] =
      spec.cast<std::tuple<py::object, py::object, py::object>>();
  const WindowDescriptor descriptor = read_descriptor(settings);
  return {
      descriptor, read_weights(reader, weights, descriptor.feature_count(), kQuadCoordinateCount),
      rejector.is_none() ? nullptr : read_weights(reader, rejector, descriptor.feature_count(), 1)};
}

// `is_inverted` has one value for each quadrilateral, or one for all.
inline std::vector<InitialQuad> read_initial_quads(const Pyramids& pyramids, py::handle index_array,
                                                   py::handle corners, py::handle is_inverted) {
  Reader reader;
  const Indices pyramid_indices = reader.read_indices(index_array, pyramids.first_image.size() - 1);
  const auto quads = read_records<Quad>(reader, corners);
  const auto inverted_flags = reader.read_array<bool>(is_inverted);
  require(quads.size() == pyramid_indices.size() &&
              (inverted_flags.size() == pyramid_indices.size() || inverted_flags.size() == 1),
          "number of windows: quads, image indices and inversion flags must agree");
  std::vector<InitialQuad> initial_quads;
  for (size_t i = 0; i < pyramid_indices.size(); ++i)
    initial_quads.push_back(
        {pyramid_indices[i], quads[i], inverted_flags[i % inverted_flags.size()]});
  return initial_quads;
}

// Returns an array of shape (count, 4, 2) whose element i is get_quad(i).
template <class GetQuad>
py::array_t<double> write_quads(int64_t count, GetQuad get_quad) {
  py::array_t<double> result({count, int64_t{4}, int64_t{2}});
  Quad* out = reinterpret_cast<Quad*>(result.mutable_data());
  for (int64_t i = 0; i < count; ++i) out[i] = get_quad(i);
  return result;
}

template <class Backend>
void bind_image_batch(py::module_& module) {
  struct ImageBatch {
    Reader reader;  // keeps the pixels alive
    std::unique_ptr<typename Backend::ImageBatch> native;
  };
  py::class_<ImageBatch>(module, "ImageBatch", py::module_local())
      .def(py::init([](typename Backend::DeviceId choice, py::iterable pyramid_specs) {
        auto self = std::make_unique<ImageBatch>();
        Pyramids pyramids;
        for (py::handle pyramid : pyramid_specs) {
          for (py::handle image : pyramid)
            pyramids.images.push_back(read_grey(self->reader, image));
          require(int(pyramids.images.size()) > pyramids.first_image.back(),
                  "pyramid: it needs at least one level");
          pyramids.first_image.push_back(int(pyramids.images.size()));
        }
        self->native = std::make_unique<typename Backend::ImageBatch>(Backend::get_device(choice),
                                                                      std::move(pyramids));
        return self;
      }))
      .def("compute_hog",
           [](const ImageBatch& self, py::handle spec, py::handle pyramid_indices,
              py::handle corners, py::handle is_inverted, int thread_count) {
             const WindowDescriptor descriptor = read_descriptor(spec);
             const auto initial_quads =
                 read_initial_quads(self.native->pyramids(), pyramid_indices, corners, is_inverted);
             py::array_t<float> features(
                 {int64_t(initial_quads.size()), descriptor.feature_count()});
             float* out = features.mutable_data();
             run_without_gil(thread_count, [&](ThreadPool& pool) {
               compute_quad_hogs(*self.native, descriptor, initial_quads, out, pool);
             });
             return features;
           })
      .def("align", [](const ImageBatch& self, py::iterable specs, py::handle pyramid_indices,
                       py::handle corners, py::handle is_inverted, py::handle score_offset_array,
                       int thread_count) {
        Reader reader;
        std::vector<AlignmentStage> stages;
        for (py::handle spec : specs) stages.push_back(read_stage(reader, spec));
        auto initial_quads =
            read_initial_quads(self.native->pyramids(), pyramid_indices, corners, is_inverted);
        const auto score_offsets = reader.read_array<double>(score_offset_array);
        require_equal(score_offsets.size(), initial_quads.size(), "number of score offsets");
        const std::vector<int> kept_indices = run_without_gil(thread_count, [&](ThreadPool& pool) {
          return align_quads(*self.native, stages, initial_quads, score_offsets.data(), pool);
        });
        const auto get_quad = [&](int64_t i) { return initial_quads[i].quad; };
        return std::pair(to_array(kept_indices), write_quads(kept_indices.size(), get_quad));
      });
}

template <class Backend>
void bind_vision(py::module_& module) {
  bind_image_batch<Backend>(module);
  // Each row of `images` is one image. `out` is the address of the features, on the same device.
  module.def("compute_image_hogs", [](typename Backend::DeviceId choice, py::handle spec,
                                      py::handle images, int width, uintptr_t out,
                                      int thread_count) {
    Reader reader;
    const Hog hog = read_hog(spec);
    const Input input = reader.read_input(images);
    Backend::check_input(input);
    require(!input.is_float64 && !input.is_sparse() && width > 0 && input.column_count % width == 0,
            "images: they must be dense float32 rows whose length is a multiple of width");
    const Size size = to_image_size(width, input.column_count / width, hog.cell_size);
    run_without_gil(thread_count, [&](ThreadPool& pool) {
      compute_image_hogs(Backend::get_device(choice), hog, input, size,
                         reinterpret_cast<float*>(out), pool);
    });
  });
  module.def("scan_levels", [](typename Backend::DeviceId choice, py::handle spec,
                               py::iterable level_specs, py::iterable weights_and_biases,
                               float min_score) {
    Reader reader;
    const Hog hog = read_hog(spec);
    std::vector<PyramidLevel> levels;
    for (py::handle level : level_specs) levels.push_back(read_level(reader, hog, level));
    std::vector<ScanFilter> filters;
    for (py::handle filter : weights_and_biases) {
      const py::object weights = filter[py::int_(0)];
      const auto [height, width, channel_count] =
          weights.attr("shape").cast<std::tuple<int, int, int>>();
      require_equal(channel_count, kScanChannelCount, "number of channels");
      filters.push_back({reader.read_array<float>(weights).data(), to_image_size(width, height, 1),
                         filter[py::int_(1)].cast<float>()});
    }
    const std::vector<Peak> peaks = run_without_gil(1, [&](ThreadPool&) {
      return scan_levels(Backend::get_device(choice), hog, levels, filters, min_score);
    });
    return py::array_t<float>({int(peaks.size()), int(sizeof(Peak) / sizeof(float))},
                              reinterpret_cast<const float*>(peaks.data()));
  });
}

}  // namespace cusvm::bindings
