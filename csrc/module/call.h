// One call from Python: checked views of its tensors, and the launch.
//
// Tensors are read through their Python attributes, so the module needs nothing of libtorch and
// one binary serves every version of torch.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "common/launch.h"

namespace pcssl {

namespace py = pybind11;

template <class T>
constexpr const char* kDtypeName = nullptr;
template <>
inline constexpr const char* kDtypeName<float> = "torch.float32";
template <>
inline constexpr const char* kDtypeName<Rounded> = "torch.bfloat16";
template <>
inline constexpr const char* kDtypeName<double> = "torch.float64";
template <>
inline constexpr const char* kDtypeName<Index> = "torch.int64";
template <>
inline constexpr const char* kDtypeName<std::int32_t> = "torch.int32";
template <>
inline constexpr const char* kDtypeName<std::uint8_t> = "torch.uint8";
template <>
inline constexpr const char* kDtypeName<bool> = "torch.bool";

constexpr Index kAny = -1;  // in an expected shape

template <class T>
struct View {
  T* data;
  std::array<Index, 4> shape;

  operator T*() const { return data; }
  Index size(int dimension) const { return shape[dimension]; }
};

// Point and channel numbers travel as 32-bit integers; offsets are 64-bit.
constexpr Index kLargestSize = (Index{1} << 30);

inline void require_between(const char* name, Index value, Index least, Index most = kLargestSize) {
  if (value >= least && value <= most) return;
  throw py::value_error(std::string(name) + " must be between " + std::to_string(least) + " and " +
                        std::to_string(most) + ", not " + std::to_string(value));
}

class Call {
 public:
  // `context` is a pcssl.ops.backend.Context.
  explicit Call(py::handle context) : context_(context), device_(context.attr("device")) {
    if (device_.attr("type").cast<std::string>() != kDeviceType) {
      throw py::value_error(std::string("this module runs on ") + kDeviceType);
    }
  }

  template <class T>
  View<T> strided(const char* name, py::handle tensor, std::initializer_list<Index> shape) const {
    const auto dtype = py::str(tensor.attr("dtype")).cast<std::string>();
    if (dtype != kDtypeName<T>) refuse(name, kDtypeName<T>, dtype);
    if (!device_.equal(tensor.attr("device"))) {
      refuse(name, "on " + py::str(device_).cast<std::string>(), py::str(tensor.attr("device")));
    }
    const py::tuple sizes = tensor.attr("shape");
    View<T> view{reinterpret_cast<T*>(tensor.attr("data_ptr")().cast<std::uintptr_t>()), {}};
    bool fits = sizes.size() == shape.size();
    for (std::size_t i = 0; fits && i < shape.size(); ++i) {
      view.shape[i] = sizes[i].cast<Index>();
      fits = shape.begin()[i] == kAny || shape.begin()[i] == view.shape[i];
    }
    if (!fits) refuse(name, "of shape " + describe(shape), py::str(sizes));
    return view;
  }

  template <class T = float>
  View<T> view(const char* name, py::handle tensor, std::initializer_list<Index> shape) const {
    const View<T> checked = strided<T>(name, tensor, shape);
    if (!tensor.attr("is_contiguous")().cast<bool>()) refuse(name, "contiguous", "strided");
    return checked;
  }

  // Null for None.
  template <class T = float>
  T* optional(const char* name, py::handle tensor, std::initializer_list<Index> shape) const {
    return tensor.is_none() ? nullptr : view<T>(name, tensor, shape).data;
  }

  template <class Arguments>
  void launch(const Arguments& arguments) const {
    const int threads = context_.attr("threads").cast<int>();
    require_between("threads", threads, 1);
    std::vector<py::object> workspaces;
    const Launch launch{
        threads, device_.attr("index").is_none() ? 0 : device_.attr("index").cast<int>(),
        context_.attr("stream").cast<std::uintptr_t>(),
        optional<std::int32_t>("bad_index", context_.attr("bad_index"), {}),
        [&](std::size_t bytes) -> void* {
          const py::gil_scoped_acquire python;
          workspaces.push_back(context_.attr("allocate")(bytes));
          return view<std::uint8_t>("workspace", workspaces.back(), {static_cast<Index>(bytes)});
        }};
    const py::gil_scoped_release other_threads;
    run(arguments, launch);
  }

  static const char* const kDeviceType;  // defined by each module

 private:
  [[noreturn]] static void refuse(const char* name, const std::string& expected,
                                  const std::string& found) {
    throw py::value_error(std::string(name) + " must be " + expected + ", not " + found);
  }

  static std::string describe(std::initializer_list<Index> shape) {
    std::string text;
    for (const Index size : shape) {
      text += (text.empty() ? "" : ", ") + (size == kAny ? "any" : std::to_string(size));
    }
    return "(" + text + ")";
  }

  py::handle context_;
  py::object device_;
};

const char* source_digest();

// The primitives that every back end has, and those of one kind of device.
void bind_operators(py::module_& module);
void bind_cpu(py::module_& module);
void bind_cuda(py::module_& module);

}  // namespace pcssl
