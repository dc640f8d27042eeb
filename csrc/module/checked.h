// The kernels' argument types, from checked tensors.
#pragma once

#include "edge_block/edge_block.h"
#include "knn/knn.h"
#include "module/call.h"
#include "pooled_linear/pooled_linear.h"

namespace pcssl {

using Tensor = py::handle;

template <class T = float>
View<T> matrix(const Call& call, const char* name, Tensor tensor) {
  const auto view = call.view<T>(name, tensor, {kAny, kAny});
  require_between("the number of channels", view.size(1), 1);
  return view;
}

template <class T = float>
View<T> clouds(const Call& call, const char* name, Tensor tensor) {
  const auto view = call.view<T>(name, tensor, {kAny, kAny, kAny});
  require_between("the number of points", view.size(1), 1);
  require_between("the number of channels", view.size(2), 1);
  return view;
}

inline Knn search(const Call& call, Tensor x_tensor, Tensor out) {
  const auto x = clouds(call, "x", x_tensor);
  const auto neighbors = call.view<Index>("neighbors", out, {x.size(0), x.size(1), kAny});
  require_between("k", neighbors.size(2), 1, x.size(1));
  return {x, x.size(0), x.size(1), x.size(2), neighbors.size(2), neighbors};
}

inline Activation activation(const Call& call, Tensor affine, Index channels, float slope) {
  return {call.view("affine", affine, {3, channels}), channels, slope};
}

inline Edges edges(const Call& call, Tensor pq_tensor, Tensor neighbor_tensor,
                   bool all_points = true) {
  const auto pq = clouds(call, "pq", pq_tensor);
  const Index B = pq.size(0), N = pq.size(1), C = pq.size(2) / 2;
  call.view("pq", pq_tensor, {B, N, 2 * C});
  const auto neighbors =
      call.view<Index>("neighbors", neighbor_tensor, {B, all_points ? N : kAny, kAny});
  require_between("k", neighbors.size(2), 1, kMostEdgeNeighbors);
  return {pq, neighbors, B, N, C, neighbors.size(2)};
}

// `graph` is a pcssl.ops.backend.EdgeGraph.
inline EdgePiece edge_piece(const Call& call, py::handle graph, Index first) {
  const py::object neighbors = graph.attr("neighbors");
  const Edges all = edges(call, graph.attr("pq"), neighbors, false);
  const Index count = call.view<Index>("neighbors", neighbors, {kAny, kAny, kAny}).size(1);
  require_between("the number of points in a piece", count, 1, all.points);
  require_between("its first point", first, 0, all.points - count);
  return {all, first, count,
          activation(call, graph.attr("affine"), all.channels, graph.attr("slope").cast<float>()),
          call.view("centre", graph.attr("centre"), {all.channels})};
}

template <class T>
void pool(py::handle context, Tensor y_tensor, Tensor affine, float slope, Tensor pooled,
          Tensor argmax) {
  const Call call(context);
  const auto y = clouds<T>(call, "y", y_tensor);
  const Index B = y.size(0), N = y.size(1), C = y.size(2);
  call.launch(PoolOf<T>{y, B, N, activation(call, affine, C, slope),
                        call.view("pooled", pooled, {4, B, C}),
                        call.view<std::int32_t>("argmax", argmax, {B, C})});
}

}  // namespace pcssl
