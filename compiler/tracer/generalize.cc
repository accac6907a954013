#include "compiler/tracer/generalize.h"

#include <fmt/format.h>

#include <set>

#include "compiler/ir/location.h"
#include "compiler/tracer/fitting.h"

namespace baton::tracing {
namespace {

constexpr std::size_t kMostTraces = 256;
/// How far the search for a length that tells formulas apart goes.
constexpr std::int64_t kLongestSearch = 1 << 22;

class Generalizer {
 public:
  Generalizer(const TraceAt& trace_at, const Unknowns& unknowns) : trace_at_(trace_at), unknowns_(unknowns) {}

  Generalized run() {
    for (std::size_t index = 0; index < 5 + unknowns_.ranges.size(); ++index) add(first_sample(index));
    add_corners();
    while (points_.size() < kMostTraces) {
      std::vector<mlir::Block*> blocks;
      blocks.reserve(traces_.size());
      for (const std::unique_ptr<mlir::Block>& block : traces_) blocks.push_back(block.get());
      mlir::Operation* culprit = nullptr;
      const std::optional<std::vector<Series>> found = differences(blocks, &culprit);
      if (!found)
        return {.obstacle = fmt::format("{} changes with the length",
                                        culprit ? ir::describe(culprit) : "an operand")};
      std::map<Series, Size> sizes;
      if (const std::optional<TracePoint> wanted = fit(*found, sizes)) {
        add(*wanted);
      } else if (sizes.size() == found->size()) {
        unify(blocks, sizes);
        return {.block = std::move(traces_.front())};
      } else {
        break;
      }
    }
    return {.obstacle = "one of its sizes is no sum, product, quotient, minimum or maximum of the lengths"};
  }

 private:
  /// The two ends, and then scattered values of both parities.
  TracePoint first_sample(std::size_t index) const {
    constexpr std::array kSamples = {2, 3, 5, 2, 7, 3};
    TracePoint point{.samples = unknowns_.samples.value_or(kSamples.at(index % kSamples.size()))};
    for (const auto [place, range] : llvm::enumerate(unknowns_.ranges)) {
      constexpr double kGoldenRatio = 0.6180339887;
      const double share =
          std::fmod(static_cast<double>((index * (place + 1)) + (place * place)) * kGoldenRatio, 1);
      std::int64_t value = range.low + std::llround(share * static_cast<double>(range.high - range.low));
      if ((value + index + (place * (index / 2))) % 2 != 0) value += value < range.high ? 1 : -1;
      if (index < 2) value = index == 0 ? range.high : range.low;
      // Two neighbours differ in every remainder.
      if (index == 3) value = range.low + 1;
      point.variables.resize(std::max<std::size_t>(point.variables.size(), range.variable.number + 1));
      point.variables[range.variable.number] = std::clamp(value, range.low, range.high);
    }
    return point;
  }

  void add(const TracePoint& point) {
    traces_.push_back(trace_at_(point.extent()));
    points_.push_back(point);
  }

  /// Otherwise the smaller of two lengths could pass for one of them.
  void add_corners() {
    for (const Range& range : unknowns_.ranges) {
      if (unknowns_.ranges.size() == 1 || range.variable.kind != Factor::Kind::length) continue;
      TracePoint corner = points_[0];
      corner.variables[range.variable.number] = range.low;
      add(corner);
    }
  }

  /// A length on either side of the last steps of a quotient, unless all have been traced. A rounded share of
  /// the length agrees with some quotient at a few lengths, but steps elsewhere.
  std::optional<TracePoint> sample_at_steps(Size quotient) const {
    constexpr int kSteps = 2;
    for (const Range& range : unknowns_.ranges) {
      if (!llvm::is_contained(quotient.variables(), range.variable)) continue;
      TracePoint point = points_[0];
      std::int64_t& value = point.variables[range.variable.number];
      const auto is_traced = [&] {
        return std::ranges::any_of(
            points_, [&](const TracePoint& each) { return each.variables[range.variable.number] == value; });
      };
      for (int steps = 0; steps < kSteps && value > range.low;) {
        const std::int64_t above = quotient.at(point.extent());
        --value;
        if (quotient.at(point.extent()) == above) continue;
        ++steps;
        if (!is_traced()) return point;
        ++value;
        if (!is_traced()) return point;
        --value;
      }
    }
    return std::nullopt;
  }

  /// Nothing if they all agree within the ranges.
  std::optional<TracePoint> sample_between(const std::vector<Size>& rivals) {
    for (std::size_t count = 1; count < rivals.size(); ++count) {
      // Starting in the middle halves the rivals with each trace.
      const Size difference =
          rivals[0] - rivals[1 + ((count - 1 + ((rivals.size() - 1) / 2)) % (rivals.size() - 1))];
      if (always_zero_.contains(difference)) continue;
      for (const Range& range : unknowns_.ranges) {
        if (!llvm::is_contained(difference.variables(), range.variable)) continue;
        TracePoint point = points_[2];
        point.samples = unknowns_.samples.value_or(point.samples - 1);
        std::int64_t& value = point.variables[range.variable.number];
        for (value = range.low; value <= std::min(range.high, range.low + kLongestSearch); ++value) {
          if (difference.at(point.extent()) != 0) return point;
        }
        for (value = range.low; value >= range.variable.least && !unknowns_.sizes.empty(); --value) {
          if (difference.at(point.extent()) != 0) return point;
        }
      }
      always_zero_.insert(difference);
    }
    return std::nullopt;
  }

  /// Fits what it can, unless it first needs the trace that it returns.
  std::optional<TracePoint> fit(const std::vector<Series>& all, std::map<Series, Size>& sizes) {
    Fitter fitter(points_);
    if (!unknowns_.samples) fitter.learn(kSampleCount);
    for (const Range& range : unknowns_.ranges) fitter.learn(Size::of(range.variable));
    for (const Size size : unknowns_.sizes) {
      fitter.learn(size);
      // A size that has not varied yet would pass for a number.
      const Size first{.fixed = size.at(points_[0].extent())};
      const auto is_same = [&](const TracePoint& point) { return size.at(point.extent()) == first.fixed; };
      if (size.is_fixed() || !std::ranges::all_of(points_, is_same)) continue;
      if (std::optional<TracePoint> wanted = sample_between({size, first})) return wanted;
    }
    // A quotient is only looked for once nothing simpler is left.
    for (bool divides = false;;) {
      const std::size_t before = sizes.size();
      for (const Series& series : all) {
        if (sizes.contains(series)) continue;
        std::vector<Size> rivals = divides ? fitter.quotients(series) : fitter.polynomials(series);
        if (divides && rivals.empty()) rivals = fitter.clamps(series);
        if (rivals.empty()) continue;
        if (std::optional<TracePoint> wanted = sample_between(rivals)) return wanted;
        if (std::optional<TracePoint> wanted = divides ? sample_at_steps(rivals.front()) : std::nullopt)
          return wanted;
        fitter.learn(sizes[series] = rivals.front());
        if (divides) break;
      }
      if (sizes.size() == all.size() || (divides && sizes.size() == before)) return std::nullopt;
      divides = sizes.size() == before;
    }
  }

  const TraceAt& trace_at_;
  const Unknowns& unknowns_;
  std::vector<TracePoint> points_;
  std::set<Size> always_zero_;
  std::vector<std::unique_ptr<mlir::Block>> traces_;
};

}  // namespace

Generalized generalize(const TraceAt& trace_at, const Unknowns& unknowns) {
  return Generalizer(trace_at, unknowns).run();
}

}  // namespace baton::tracing
