// What only the CUDA module offers.
#include "dense/rounded.h"
#include "module/checked.h"

namespace pcssl {
namespace {

void two_pass_knn(py::handle context, Tensor x, bool rounded, Tensor out) {
  const Call call(context);
  call.launch(TwoPassKnn{search(call, x, out), rounded});
}

// Calls body(T), with the type of a tensor that may be stored in bfloat16.
template <class Body>
void with_type_of(Tensor tensor, Body body) {
  const auto dtype = py::str(tensor.attr("dtype")).cast<std::string>();
  dtype == kDtypeName<Rounded> ? body(Rounded{}) : body(float{});
}

void column_sums(py::handle context, Tensor y_tensor, Tensor sums) {
  const Call call(context);
  with_type_of(y_tensor, [&](auto type) {
    using T = decltype(type);
    const auto y = matrix<T>(call, "y", y_tensor);
    call.launch(
        ColumnSums<T>{y, y.size(0), y.size(1), call.view<double>("sums", sums, {2, y.size(1)})});
  });
}

Index row_stride(const char* name, Tensor tensor, Index channels) {
  const py::tuple strides = tensor.attr("stride")();
  if (channels > 1 && strides[1].cast<Index>() != 1)
    throw py::value_error(std::string(name) + " must have contiguous rows");
  return strides[0].cast<Index>();
}

void copy_rows(py::handle context, Tensor from_tensor, Tensor affine, float slope, Tensor centre,
               Tensor to) {
  const Call call(context);
  with_type_of(from_tensor, [&](auto from_type) {
    with_type_of(to, [&](auto to_type) {
      using From = decltype(from_type);
      using To = std::conditional_t<std::is_same_v<From, float>, decltype(to_type), float>;
      const auto from = call.strided<From>("from", from_tensor, {kAny, kAny});
      const Index M = from.size(0), C = from.size(1);
      call.launch(CopyRows<From, To>{from, call.strided<To>("to", to, {M, C}), M,
                                     row_stride("from", from_tensor, C), row_stride("to", to, C),
                                     Activation{call.optional("affine", affine, {3, C}), C, slope},
                                     call.optional("centre", centre, {C})});
    });
  });
}

void pool_gradient(py::handle context, Tensor y_tensor, Tensor gradient, Tensor argmax,
                   Tensor affine, float slope, Tensor corrections, Tensor out) {
  const Call call(context);
  with_type_of(y_tensor, [&](auto type) {
    using T = decltype(type);
    const auto y = clouds<T>(call, "y", y_tensor);
    const Index B = y.size(0), N = y.size(1), C = y.size(2);
    call.launch(PoolGradient<T>{
        y, call.view("gradient", gradient, {B, 2 * C}),
        call.view<std::int32_t>("argmax", argmax, {B, C}), B, N, activation(call, affine, C, slope),
        call.view("corrections", corrections, {2, C}), call.view<T>("out", out, {B, N, C})});
  });
}

// For the kernels that load 16 bytes at a time, whatever the address.
template <class T = float>
View<T> aligned(const Call& call, const char* name, Tensor tensor,
                std::initializer_list<Index> shape) {
  const auto view = call.view<T>(name, tensor, shape);
  if (reinterpret_cast<std::uintptr_t>(view.data) % 16)
    throw py::value_error(std::string(name) + " must be aligned to 16 bytes");
  return view;
}

// `given` is a pcssl.ops.backend.Rows of one part.
NarrowLayer narrow_layer(const Call& call, py::handle given, Tensor weight_tensor, bool rounded) {
  const py::list parts = given.attr("parts");
  require_between("the number of parts", parts.size(), 1, 1);
  const auto x = aligned(call, "x", parts[0], {kAny, kNarrowInputs});
  const auto weight = aligned(call, "weight", weight_tensor, {kAny, kNarrowInputs});
  const Index C = weight.size(0);
  require_between("the number of channels", C, kNarrowInputs, (rounded ? 4 : 2) * kNarrowInputs);
  if (C & (C - 1)) throw py::value_error("the number of channels must be a power of two");
  const Activation before{call.optional("affine", given.attr("affine"), {3, kNarrowInputs}),
                          kNarrowInputs, given.attr("slope").cast<float>()};
  return {x, x.size(0), before, weight, C, rounded};
}

void narrow_dense(py::handle context, py::handle rows, Tensor weight, bool rounded, Tensor y,
                  Tensor sums) {
  const Call call(context);
  const NarrowLayer layer = narrow_layer(call, rows, weight, rounded);
  call.launch(NarrowDense{layer, aligned(call, "y", y, {layer.rows, layer.outputs}),
                          call.optional<double>("sums", sums, {2, layer.outputs})});
}

void narrow_gradient(py::handle context, py::handle rows, Tensor weight, bool rounded,
                     Tensor gradient, Tensor y, Tensor affine, float slope, Tensor corrections,
                     Tensor at_weight, Tensor at_x, Tensor sums) {
  const Call call(context);
  const NarrowLayer layer = narrow_layer(call, rows, weight, rounded);
  const Index M = layer.rows, C = layer.outputs;
  call.launch(NarrowGradient{layer, aligned(call, "gradient", gradient, {M, C}),
                             y.is_none() ? nullptr : aligned(call, "y", y, {M, C}).data,
                             Activation{call.optional("affine", affine, {3, C}), C, slope},
                             call.optional("corrections", corrections, {2, C}),
                             call.view("weight_gradient", at_weight, {C, kNarrowInputs}),
                             aligned(call, "x_gradient", at_x, {M, kNarrowInputs}),
                             call.optional<double>("sums", sums, {2, kNarrowInputs})});
}

void split_rows(py::handle context, Tensor x_tensor, Tensor limbs) {
  const Call call(context);
  const auto x = aligned(call, "x", x_tensor, {kAny, kSearchedInputs});
  call.launch(
      SplitRows{x, x.size(0),
                aligned<Rounded>(call, "limbs", limbs, {x.size(0), kExactLimbs, kSearchedInputs})});
}

void rounded_max(py::handle context, Tensor x_tensor, Tensor weight_tensor, Tensor maxima,
                 Tensor argmax) {
  const Call call(context);
  const auto weight =
      aligned<Rounded>(call, "weight", weight_tensor, {kAny, kAny, kSearchedInputs});
  const Index limbs = weight.size(1) == 1 ? 1 : kExactLimbs;
  const auto x = aligned<Rounded>(call, "x", x_tensor, {kAny, kAny, limbs, kSearchedInputs});
  require_between("the number of limbs", weight.size(1), limbs, limbs);
  const Index B = x.size(0), C = weight.size(0);
  require_between("the number of points", x.size(1), 1);
  require_between("the number of channels", C, 1);
  call.launch(RoundedMax{x, weight, limbs, B, x.size(1), C, call.view("maxima", maxima, {B, C}),
                         call.view<std::int32_t>("argmax", argmax, {B, C})});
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
      .def("two_pass_knn", two_pass_knn)
      .def("copy_rows", copy_rows)
      .def("narrow_dense", narrow_dense)
      .def("narrow_gradient", narrow_gradient)
      .def("split_rows", split_rows)
      .def("rounded_max", rounded_max)
      .def("rounded_pool", pool<Rounded>)
      .def("pool_gradient", pool_gradient)
      .def("winner_gradient", winner_gradient)
      .def("edge_rows", edge_rows)
      .def("edge_rows_gradient", edge_rows_gradient);
}

}  // namespace pcssl
