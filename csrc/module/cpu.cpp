// What only the CPU modules offer: dense products, sampling, and what the processor can run.
#include "farthest_points/farthest_points.h"
#include "matmul/matmul.h"
#include "module/checked.h"
#include "pooled_linear/pooled_linear.h"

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

// `given` is a pcssl.ops.backend.Rows. With `gradients`, a tensor for each part or none at all.
Rows input_rows(const Call& call, py::handle given, const py::list& gradients = py::list(),
                Tensor sums = Py_None) {
  const py::list parts = given.attr("parts");
  require_between("the number of parts", parts.size(), 1);
  if (!gradients.empty())
    require_between("the number of gradients", gradients.size(), parts.size(), parts.size());
  Rows x{{}, matrix(call, "x", parts[0]).size(0), 0, {}, nullptr, nullptr};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto part = call.view("x", parts[i], {x.count, kAny});
    require_between("the number of channels", part.size(1), 1);
    float* const gradient = gradients.empty()
                                ? nullptr
                                : call.view("gradient", gradients[i], {x.count, part.size(1)}).data;
    x.parts.push_back({part, gradient, part.size(1)});
    x.width += part.size(1);
  }
  x.activation = {call.optional("affine", given.attr("affine"), {3, x.width}), x.width,
                  given.attr("slope").cast<float>()};
  x.centre = call.optional("centre", given.attr("centre"), {x.width});
  if (x.activation.affine) x.gradient_sums = call.optional<double>("sums", sums, {2, x.width});
  return x;
}

// The right factor of a product whose maxima are taken.
Matrix directed_weight(const Call& call, Tensor tensor, Index inputs) {
  const Matrix w = factor(call, "w", tensor, inputs);
  require_between("the number of channels", w.columns, 1);
  return w;
}

Matrix layer_weight(const Call& call, Tensor tensor, Index inputs) {
  const auto weight = call.view("weight", tensor, {kAny, inputs});
  require_between("the number of channels", weight.size(0), 1);
  return {weight, weight.size(0), inputs, inputs, 1};
}

Index points_per_cloud(const Rows& x, Index clouds) {
  const Index points = clouds ? x.count / clouds : 1;
  require_between("the number of points", points, 1);
  if (clouds * points != x.count) throw py::value_error("the clouds must share x's rows evenly");
  return points;
}

// A (B, C) tensor or None, and the number of rows that each of its own stands for.
template <class T>
std::pair<T*, Index> per_cloud(const Call& call, Tensor tensor, const Rows& x, Index C) {
  if (tensor.is_none()) return {nullptr, 1};
  const auto view = call.view<T>("offsets", tensor, {kAny, C});
  return {view, points_per_cloud(x, view.size(0))};
}

void dense(py::handle context, py::handle rows, Tensor weight_tensor, bool bfloat16, Tensor y,
           Tensor sums) {
  const Call call(context);
  const Rows x = input_rows(call, rows);
  const Matrix weight = layer_weight(call, weight_tensor, x.width);
  const auto [offsets, points] = per_cloud<float>(call, rows.attr("offsets"), x, weight.rows);
  call.launch(Dense{x, weight, offsets, points, bfloat16, call.view("y", y, {x.count, weight.rows}),
                    call.optional<double>("sums", sums, {2, weight.rows})});
}

// `given` is a pcssl.ops.backend.Upstream.
Upstream upstream(const Call& call, py::handle given, const Rows& x, Index C) {
  const py::object gradient = given.attr("gradient"), argmax = given.attr("argmax");
  Upstream found{nullptr,         call.optional("y", given.attr("y"), {x.count, C}),
                 {nullptr, C, 1}, nullptr,
                 nullptr,         1};
  if (found.y) {
    found.activation = activation(call, given.attr("affine"), C, given.attr("slope").cast<float>());
    found.corrections = call.view("corrections", given.attr("corrections"), {2, C});
  }
  if (found.y && !argmax.is_none()) {
    const auto pooled = call.view("gradient", gradient, {kAny, 2 * C});
    found.gradient = pooled, found.points = points_per_cloud(x, pooled.size(0));
    found.argmax = call.view<std::int32_t>("argmax", argmax, {pooled.size(0), C});
  } else if (x.count) {
    found.gradient = call.view("gradient", gradient, {x.count, C});
  }
  return found;
}

void dense_gradient(py::handle context, py::handle rows, Tensor weight_tensor, py::handle given,
                    bool bfloat16, Tensor at_weight, const py::list& at_parts, Tensor sums,
                    Tensor offset_tensor) {
  const Call call(context);
  const Rows x = input_rows(call, rows, at_parts, sums);
  const Matrix weight = layer_weight(call, weight_tensor, x.width);
  const auto [at_offsets, points] = per_cloud<double>(call, offset_tensor, x, weight.rows);
  call.launch(DenseGradient{x, weight, upstream(call, given, x, weight.rows), bfloat16,
                            call.view("weight_gradient", at_weight, {weight.rows, x.width}),
                            at_offsets, points});
}

void dense_pool(py::handle context, py::handle rows, Tensor weight_tensor, bool bfloat16,
                Tensor affine, float slope, Tensor pooled_tensor, Tensor argmax) {
  const Call call(context);
  const Rows x = input_rows(call, rows);
  const Matrix weight = layer_weight(call, weight_tensor, x.width);
  const auto pooled = call.view("pooled", pooled_tensor, {4, kAny, weight.rows});
  const Index B = pooled.size(1), C = weight.rows;
  const Pool pool{nullptr,
                  B,
                  points_per_cloud(x, B),
                  activation(call, affine, C, slope),
                  pooled,
                  call.view<std::int32_t>("argmax", argmax, {B, C})};
  call.launch(DensePool{x, weight, bfloat16, pool});
}

void product_max(py::handle context, py::handle rows, Tensor w_tensor, bool bfloat16,
                 Tensor maxima_tensor, Tensor argmax, Tensor scatter) {
  const Call call(context);
  const Rows x = input_rows(call, rows);
  const Matrix w = directed_weight(call, w_tensor, x.width);
  const auto maxima = call.view("maxima", maxima_tensor, {kAny, w.columns});
  call.launch(ProductMax{x, w, points_per_cloud(x, maxima.size(0)), bfloat16, maxima,
                         call.view<std::int32_t>("argmax", argmax, {maxima.size(0), w.columns}),
                         call.optional<double>("scatter", scatter, {x.width + 1, x.width})});
}

// `given` is a pcssl.ops.backend.RowGradient.
RowGradient row_gradient(const Call& call, py::handle given, Index groups, Index K) {
  const Matrix weight = layer_weight(call, given.attr("weight"), K);
  return {weight.data,
          call.view("direct", given.attr("direct"), {groups, weight.rows}),
          call.view<std::int32_t>("argmax", given.attr("argmax"), {groups, weight.rows}),
          call.view("mixing", given.attr("mixing"), {K, K}),
          call.view("offset", given.attr("offset"), {K}),
          weight.rows,
          given.attr("bfloat16").cast<bool>()};
}

void product_max_gradient(py::handle context, py::handle rows, py::handle given, Tensor at_weight,
                          const py::list& at_parts, Tensor sums) {
  const Call call(context);
  const Rows x = input_rows(call, rows, at_parts, sums);
  const Index clouds = matrix(call, "direct", given.attr("direct")).size(0);
  const RowGradient terms = row_gradient(call, given, clouds, x.width);
  call.launch(
      ProductMaxGradient{x, points_per_cloud(x, clouds), terms,
                         call.view("weight_gradient", at_weight, {terms.outputs, x.width})});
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
  const Matrix w = directed_weight(call, w_tensor, C);
  call.launch(EdgeMax{piece, w, bfloat16, call.view("maxima", maxima, {B, N, w.columns}),
                      call.view<std::int32_t>("argmax", argmax, {B, N, w.columns}),
                      call.optional<double>("scatter", scatter, {C + 1, C})});
}

void edge_max_gradient(py::handle context, py::handle graph, py::handle given, Tensor at_weight,
                       Tensor out) {
  const Call call(context);
  const EdgePiece piece = whole_clouds(call, graph);
  const Index B = piece.edges.clouds, N = piece.count, C = piece.edges.channels;
  const RowGradient terms = row_gradient(call, given, B * N, C);
  call.launch(EdgeMaxGradient{piece, terms,
                              call.view<double>("weight_gradient", at_weight, {terms.outputs, C}),
                              call.view("out", out, {B, N, 2 * C})});
}

void edge_activate(py::handle context, Tensor pq, Tensor neighbors, Tensor affine, float slope,
                   Tensor out) {
  const Call call(context);
  const Edges graph = edges(call, pq, neighbors);
  call.launch(EdgeActivate{graph, activation(call, affine, graph.channels, slope),
                           call.view("out", out, {graph.clouds, graph.points, graph.channels})});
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
      .def("dense", dense)
      .def("dense_pool", dense_pool)
      .def("dense_gradient", dense_gradient)
      .def("product_max", product_max)
      .def("product_max_gradient", product_max_gradient)
      .def("edge_activate", edge_activate)
      .def("farthest_points", farthest_points)
      .def("edge_max", edge_max)
      .def("edge_max_gradient", edge_max_gradient)
      .def("instruction_sets", instruction_sets);
}

}  // namespace pcssl
