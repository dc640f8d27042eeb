// What only the CPU modules offer: dense products, sampling, and what the processor can run.
#include "farthest_points/farthest_points.h"
#include "matmul/matmul.h"
#include "module/checked.h"

namespace pcssl {
namespace {

Matrix factor(const Call& call, const char* name, py::handle tensor, Index rows) {
  const auto view = call.strided<float>(name, tensor, {rows, kAny});
  const py::tuple strides = tensor.attr("stride")();
  // The stride of an axis of one element means nothing.
  const Index down = view.size(0) > 1 ? strides[0].cast<Index>() : 1;
  const Index across = view.size(1) > 1 ? strides[1].cast<Index>() : 1;
  if (down != 1 && across != 1) {
    throw py::value_error(std::string(name) + " must have contiguous rows or columns");
  }
  return {view, view.size(0), view.size(1), down, across};
}

void matmul(py::handle context, py::handle a_tensor, py::handle b_tensor, py::handle out,
            bool accumulate, bool bfloat16) {
  const Call call(context);
  const Matrix a = factor(call, "a", a_tensor, kAny), b = factor(call, "b", b_tensor, a.columns);
  call.launch(Matmul{a, b, call.view("out", out, {a.rows, b.columns}), accumulate, bfloat16});
}

void product_max(py::handle context, py::handle x_tensor, py::handle w_tensor, bool bfloat16,
                 py::handle maxima, py::handle argmax) {
  const Call call(context);
  const auto x = call.view("x", x_tensor, {kAny, kAny, kAny});
  const Matrix w = factor(call, "w", w_tensor, x.size(2));
  require_between("the number of points", x.size(1), 1);
  require_between("the number of channels", smaller(w.rows, w.columns), 1);
  call.launch(ProductMax{x, w, x.size(0), x.size(1), bfloat16,
                         call.view("maxima", maxima, {x.size(0), w.columns}),
                         call.view<std::int32_t>("argmax", argmax, {x.size(0), w.columns})});
}

template <class T>
void require_array(const char* name, const py::buffer_info& array, int dimensions) {
  if (!array.item_type_is_equivalent_to<T>() || array.ndim != dimensions ||
      !PyBuffer_IsContiguous(array.view(), 'C')) {
    throw py::value_error(std::string(name) + " must be contiguous, of " + kDtypeName<T> +
                          " and of " + std::to_string(dimensions) + " dimensions");
  }
}

// Takes NumPy arrays, because the processes that read files do not import torch.
void farthest_points(py::buffer xyz_array, py::buffer chosen_array, int threads) {
  const py::buffer_info xyz = xyz_array.request(), chosen = chosen_array.request(true);
  require_array<float>("xyz", xyz, 3);
  require_array<Index>("chosen", chosen, 2);
  require_between("the number of coordinates", xyz.shape[2], 3, 3);
  require_between("the number of points", xyz.shape[1], 1);
  require_between("the number of clouds", chosen.shape[0], xyz.shape[0], xyz.shape[0]);
  require_between("count", chosen.shape[1], 1, xyz.shape[1]);
  require_between("threads", threads, 1);
  const py::gil_scoped_release other_threads;
  run(FarthestPoints{static_cast<const float*>(xyz.ptr), xyz.shape[0], xyz.shape[1],
                     chosen.shape[1], static_cast<Index*>(chosen.ptr)},
      Launch{threads, 0, 0, nullptr, {}});
}

EdgePiece whole_clouds(const Call& call, py::handle graph) {
  const EdgePiece piece = edge_piece(call, graph, 0);
  require_between("the number of points with neighbors", piece.count, piece.edges.points);
  return piece;
}

void edge_max(py::handle context, py::handle graph, Tensor w_tensor, bool bfloat16, Tensor maxima,
              Tensor argmax, Tensor scatter) {
  const Call call(context);
  const EdgePiece piece = whole_clouds(call, graph);
  const Index B = piece.edges.clouds, N = piece.count, C = piece.edges.channels;
  const Matrix w = factor(call, "w", w_tensor, C);
  call.launch(EdgeMax{
      piece, w, bfloat16, call.view("maxima", maxima, {B, N, w.columns}),
      call.view<std::int32_t>("argmax", argmax, {B, N, w.columns}),
      scatter.is_none() ? nullptr : call.view<double>("scatter", scatter, {C + 1, C}).data});
}

void edge_max_gradient(py::handle context, py::handle graph, Tensor weight_tensor, Tensor gradient,
                       Tensor argmax, Tensor mixing, Tensor offset, bool bfloat16,
                       Tensor weight_gradient, Tensor out) {
  const Call call(context);
  const EdgePiece piece = whole_clouds(call, graph);
  const Index B = piece.edges.clouds, N = piece.count, C = piece.edges.channels;
  const auto weight = call.view("weight", weight_tensor, {kAny, C});
  const Index D = weight.size(0);
  call.launch(EdgeMaxGradient{piece, weight, call.view("gradient", gradient, {B * N, D}),
                              call.view<std::int32_t>("argmax", argmax, {B * N, D}), D,
                              call.view("mixing", mixing, {C, C}), call.view("offset", offset, {C}),
                              bfloat16,
                              call.view<double>("weight_gradient", weight_gradient, {D, C}),
                              call.view("out", out, {B, N, 2 * C})});
}

// Fastest first.
py::list instruction_sets() {
  py::list names;
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    names.append("avx512");
  }
  if (avx2) names.append("avx2");
#endif
  names.append("baseline");
  return names;
}

}  // namespace

const char* const Call::kDeviceType = "cpu";

void bind_cpu(py::module_& module) {
  module.def("matmul", matmul)
      .def("product_max", product_max)
      .def("farthest_points", farthest_points)
      .def("edge_max", edge_max)
      .def("edge_max_gradient", edge_max_gradient)
      .def("instruction_sets", instruction_sets);
}

}  // namespace pcssl
