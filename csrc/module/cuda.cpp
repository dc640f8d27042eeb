// What only the CUDA module offers.
#include "module/checked.h"
#include "pooled_linear/pooled_linear.h"

namespace pcssl {
namespace {

void column_sums(py::handle context, Tensor y_tensor, Tensor sums) {
  const Call call(context);
  const auto y = matrix(call, "y", y_tensor);
  call.launch(ColumnSums{y, y.size(0), y.size(1), call.view<double>("sums", sums, {2, y.size(1)})});
}

void pool_gradient(py::handle context, Tensor y_tensor, Tensor gradient, Tensor argmax,
                   Tensor affine, float slope, Tensor corrections, Tensor out) {
  const Call call(context);
  const auto y = clouds(call, "y", y_tensor);
  const Index B = y.size(0), N = y.size(1), C = y.size(2);
  call.launch(PoolGradient{
      y, call.view("gradient", gradient, {B, 2 * C}),
      call.view<std::int32_t>("argmax", argmax, {B, C}), B, N, activation(call, affine, C, slope),
      call.view("corrections", corrections, {2, C}), call.view("out", out, {B, N, C})});
}

void winner_gradient(py::handle context, Tensor x_tensor, Tensor weight_tensor, Tensor gradient,
                     Tensor argmax, Tensor offset, Tensor x_gradient, Tensor weight_gradient) {
  const Call call(context);
  const auto x = clouds(call, "x", x_tensor);
  const Index B = x.size(0), N = x.size(1), K = x.size(2);
  const auto weight = call.view("weight", weight_tensor, {kAny, K});
  const Index C = weight.size(0);
  call.launch(WinnerGradient{x, weight, call.view("gradient", gradient, {B, C}),
                             call.view<std::int32_t>("argmax", argmax, {B, C}), B, N, K, C,
                             call.view("offset", offset, {K}),
                             call.view("x_gradient", x_gradient, {B, N, K}),
                             call.view("weight_gradient", weight_gradient, {C, K})});
}

void edge_rows(py::handle context, py::handle graph, Index first, Tensor out) {
  const Call call(context);
  const EdgePiece piece = edge_piece(call, graph, first);
  const Edges& edges = piece.edges;
  call.launch(EdgeRows{
      piece, call.view("out", out, {edges.clouds * piece.count, edges.k, edges.channels})});
}

void edge_rows_gradient(py::handle context, py::handle graph, Index first, Tensor gradient,
                        Tensor out) {
  const Call call(context);
  const EdgePiece piece = edge_piece(call, graph, first);
  const Index B = piece.edges.clouds, C = piece.edges.channels;
  call.launch(EdgeRowsGradient{piece,
                               call.view("gradient", gradient, {B * piece.count, piece.edges.k, C}),
                               call.view("out", out, {B, piece.edges.points, 2 * C})});
}

}  // namespace

void bind_cuda(py::module_& module) {
  module.def("column_sums", column_sums)
      .def("pool_gradient", pool_gradient)
      .def("winner_gradient", winner_gradient)
      .def("edge_rows", edge_rows)
      .def("edge_rows_gradient", edge_rows_gradient);
}

}  // namespace pcssl
