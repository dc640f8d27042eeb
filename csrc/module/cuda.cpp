// What only the CUDA module offers.
#include "module/checked.h"

namespace pcssl {
namespace {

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
  module.def("edge_rows", edge_rows).def("edge_rows_gradient", edge_rows_gradient);
}

}  // namespace pcssl
