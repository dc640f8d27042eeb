// Checks each primitive's tensors against one another, then launches the back end's kernel.
#include "dropout/dropout.h"
#include "edge_conv/edge_conv.h"
#include "module/checked.h"
#include "moments/moments.h"
#include "norm/channels.h"
#include "norm/norm.h"
#include "pooled_linear/pooled_linear.h"
#include "uniform/uniform.h"
#include "views/views.h"

namespace pcssl {
namespace {

void knn(py::handle context, Tensor x, Tensor out) {
  const Call call(context);
  call.launch(search(call, x, out));
}

ChannelStatistics channel_statistics(const Call& call, Tensor statistics, Tensor gamma,
                                     double eps) {
  const auto values = call.view<double>("statistics", statistics, {3, kAny});
  require_between("the number of channels", values.size(1), 1);
  return {values, call.view("gamma", gamma, {values.size(1)}), values.size(1), eps};
}

void norm_affine(py::handle context, Tensor statistics, Tensor gamma, double eps, Tensor totals,
                 Tensor beta, Tensor affine) {
  const Call call(context);
  const ChannelStatistics own = channel_statistics(call, statistics, gamma, eps);
  const Index C = own.channels;
  call.launch(NormAffine{own, call.optional<double>("totals", totals, {3, C}),
                         call.view("beta", beta, {C}), call.view("affine", affine, {3, C})});
}

void norm_corrections(py::handle context, Tensor statistics, Tensor gamma, double eps, Tensor sums,
                      Tensor totals, Tensor corrections, Tensor at_gamma, Tensor at_beta) {
  const Call call(context);
  const ChannelStatistics own = channel_statistics(call, statistics, gamma, eps);
  const Index C = own.channels;
  call.launch(NormCorrections{
      own, call.view<double>("sums", sums, {2, C}), call.view<double>("totals", totals, {2, C}),
      call.view("corrections", corrections, {2, C}), call.view("gamma_gradient", at_gamma, {C}),
      call.view("beta_gradient", at_beta, {C})});
}

void normalize(py::handle context, Tensor y_tensor, Tensor affine, float slope, Tensor out) {
  const Call call(context);
  const auto y = matrix(call, "y", y_tensor);
  const Index M = y.size(0), C = y.size(1);
  call.launch(Normalize{y, M, activation(call, affine, C, slope), call.view("out", out, {M, C})});
}

void gradient_sums(py::handle context, Tensor y_tensor, Tensor gradient, Tensor affine, float slope,
                   Tensor sums) {
  const Call call(context);
  const auto y = matrix(call, "y", y_tensor);
  const Index M = y.size(0), C = y.size(1);
  call.launch(GradientSums{y, call.view("gradient", gradient, {M, C}), M,
                           activation(call, affine, C, slope),
                           call.view<double>("sums", sums, {2, C})});
}

void normalize_gradient(py::handle context, Tensor y_tensor, Tensor gradient, Tensor affine,
                        float slope, Tensor corrections, Tensor out) {
  const Call call(context);
  const auto y = matrix(call, "y", y_tensor);
  const Index M = y.size(0), C = y.size(1);
  call.launch(NormalizeGradient{
      y, call.view("gradient", gradient, {M, C}), M, activation(call, affine, C, slope),
      call.view("corrections", corrections, {2, C}), call.view("out", out, {M, C})});
}

void edge_reduce(py::handle context, Tensor pq, Tensor neighbors, Tensor gamma, Tensor winners,
                 Tensor slots, Tensor sums) {
  const Call call(context);
  const Edges graph = edges(call, pq, neighbors);
  const Index B = graph.clouds, N = graph.points, C = graph.channels;
  float* const won = call.optional("winners", winners, {B, N, C});
  call.launch(EdgeReduce{graph, call.view("gamma", gamma, {C}), won,
                         won ? call.view<std::uint8_t>("slots", slots, {B, N, C}).data : nullptr,
                         call.view<double>("sums", sums, {2, C})});
}

void edge_gradient(py::handle context, Tensor pq, Tensor neighbors, Tensor winners, Tensor slots,
                   Tensor gradient, Tensor affine, float slope, Tensor corrections, Tensor out) {
  const Call call(context);
  const Edges graph = edges(call, pq, neighbors);
  const Index B = graph.clouds, N = graph.points, C = graph.channels;
  call.launch(EdgeGradient{
      graph, call.view("winners", winners, {B, N, C}), call.view("gradient", gradient, {B, N, C}),
      call.view<std::uint8_t>("slots", slots, {B, N, C}), activation(call, affine, C, slope),
      call.view("corrections", corrections, {2, C}), call.view("out", out, {B, N, 2 * C})});
}

Pairs pairs(const Call& call, Tensor z_tensor, std::uint64_t wanted, Tensor polynomials) {
  const auto z = matrix(call, "z", z_tensor);
  const Index B = z.size(0);
  const int order = wanted ? kHighestOrder - __builtin_clzll(wanted) : 0;
  require_between("the order", order, 1, z.size(1));
  return {z,      B,     z.size(1),
          wanted, order, call.view<double>("polynomials", polynomials, {B, B, order})};
}

void mixed_moments(py::handle context, Tensor z, std::uint64_t wanted, Tensor polynomials,
                   Tensor means) {
  const Call call(context);
  const Pairs p = pairs(call, z, wanted, polynomials);
  call.launch(MixedMoments{p, call.view("means", means, {p.place(p.order)})});
}

void mixed_moments_gradient(py::handle context, Tensor z, std::uint64_t wanted, Tensor polynomials,
                            Tensor gradient, Tensor out) {
  const Call call(context);
  const Pairs p = pairs(call, z, wanted, polynomials);
  call.launch(MixedMomentsGradient{p, call.view("gradient", gradient, {p.place(p.order)}),
                                   call.view("out", out, {p.samples, p.features})});
}

void invariance(py::handle context, Tensor a_tensor, Tensor b, Tensor gradient, Tensor out) {
  const Call call(context);
  const auto a = matrix(call, "a", a_tensor);
  const Index B = a.size(0), D = a.size(1);
  const bool backward = !gradient.is_none();
  call.launch(Invariance{a, call.view("b", b, {B, D}), B, D,
                         backward ? call.view("gradient", gradient, {}).data : nullptr,
                         backward ? call.view("out", out, {2, B, D}) : call.view("out", out, {D})});
}

void views(py::handle context, Tensor stored_tensor, Tensor batch_tensor, Tensor hard,
           Tensor policies, Tensor step, std::uint64_t seed, Index first_position,
           Tensor xyz_tensor, Tensor source, Tensor linear) {
  const Call call(context);
  const auto stored = call.view("stored", stored_tensor, {kAny, kAny, 3});
  const auto batch = call.view<Index>("batch", batch_tensor, {kAny});
  const Index B = batch.size(0);
  const auto xyz = call.view("xyz", xyz_tensor, {kAny, B, kAny, 3});
  const Index V = xyz.size(0), N = xyz.size(2);
  require_between("the number of stored clouds", stored.size(0), 1);
  require_between("the number of stored points", stored.size(1), 1);
  require_between("the number of points", N, 1);
  require_between("the number of views", V, 1, 65535);
  const float* rows = call.view("policies", policies, {2, kPolicyFields});
  call.launch(Views{stored, batch, call.view<bool>("hard", hard, {B}),
                    reinterpret_cast<const Policy*>(rows), call.view<Index>("step", step, {}), seed,
                    first_position, stored.size(0), stored.size(1), B, V, N, xyz,
                    call.view<Index>("source", source, {V, B, N}),
                    call.view("linear", linear, {V, B, 3, 3})});
}

void uniform(py::handle context, std::uint64_t seed, Tensor step, std::uint32_t stream,
             Tensor out_tensor) {
  const Call call(context);
  const auto out = call.view("out", out_tensor, {kAny});
  call.launch(Uniform{seed, call.view<Index>("step", step, {}), stream, out.size(0), out});
}

void dropout(py::handle context, Tensor x_tensor, float rate, std::uint64_t seed, Tensor step,
             std::uint32_t stream, Index first_position, Tensor out) {
  const Call call(context);
  const auto x = matrix(call, "x", x_tensor);
  call.launch(Dropout{x, x.size(0), x.size(1), rate, seed, call.view<Index>("step", step, {}),
                      stream, first_position, call.view("out", out, {x.size(0), x.size(1)})});
}

}  // namespace

void bind_operators(py::module_& module) {
  module.attr("source_digest") = source_digest();
  module.def("knn", knn)
      .def("norm_affine", norm_affine)
      .def("norm_corrections", norm_corrections)
      .def("normalize", normalize)
      .def("gradient_sums", gradient_sums)
      .def("normalize_gradient", normalize_gradient)
      .def("edge_reduce", edge_reduce)
      .def("edge_gradient", edge_gradient)
      .def("pool", pool<float>)
      .def("mixed_moments", mixed_moments)
      .def("mixed_moments_gradient", mixed_moments_gradient)
      .def("invariance", invariance)
      .def("views", views)
      .def("uniform", uniform)
      .def("dropout", dropout);
}

}  // namespace pcssl
