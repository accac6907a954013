#include "runtime/engine/kernels/attention.h"

#include <algorithm>
#include <deque>
#include <map>

#include "runtime/engine/kernels/attention_block.h"
#include "runtime/engine/kernels/joining.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton {
namespace {

using at::Tensor;
using std::int64_t;

/// So many blocks of queries use a block of keys while it is in the cache.
constexpr std::size_t kBlocksAtOnce = 4;

/// [B, H, L, D] that lies as [B, L, H, D], which is how the next linear layer wants it.
Tensor new_heads_like(const Tensor& like, c10::ScalarType type) {
  const int64_t width = like.size(1) * like.size(3);
  return at::detail::empty_strided_cpu(like.sizes(), {like.size(2) * width, like.size(3), width, 1}, type);
}

Tensor with_dense_rows(const Tensor& heads) { return heads.stride(3) == 1 ? heads : heads.contiguous(); }

Attention as_blocks_read_it(Attention attention) {
  for (Tensor* heads : {&attention.query, &attention.key, &attention.value}) *heads = with_dense_rows(*heads);
  for (Tensor* pairs : {&attention.mask, &attention.keep}) {
    if (pairs->defined()) *pairs = pairs->to(at::kFloat);
  }
  return attention;
}

std::vector<QueryRange> ranges_of(const Attention& attention, const AttentionRow& row) {
  const auto& [queries, keys, end_of_visible] = row;
  std::map<std::int32_t, std::pair<int64_t, int64_t>> keys_of_group;
  for (int64_t key = 0; key < end_of_visible; ++key)
    keys_of_group.try_emplace(keys.groups[key], key, 0).first->second.second = key + 1;
  const auto keys_before = [&](int64_t position) {
    return std::ranges::lower_bound(keys.positions, position) - keys.positions.begin();
  };
  // Narrower blocks waste less on the diagonal.
  const int64_t width =
      attention.ahead < kNoBound && queries.count() <= 256 ? kBlockQueries / 2 : kBlockQueries;
  std::vector<QueryRange> ranges;
  for (int64_t first = 0; first < queries.count(); first += width) {
    const int64_t end = std::min(first + width, queries.count());
    int64_t first_key = keys.count();
    int64_t end_of_keys = 0;
    for (int64_t query = first; query < end; ++query) {
      const auto own = keys_of_group.find(queries.groups[query]);
      if (own == keys_of_group.end()) continue;
      first_key = std::min(first_key, own->second.first);
      end_of_keys = std::max(end_of_keys, own->second.second);
    }
    first_key = std::max(first_key, keys_before(queries.positions[first] - attention.behind));
    end_of_keys = std::min(end_of_keys, keys_before(queries.positions[end - 1] + attention.ahead + 1));
    ranges.push_back({first, end - first, first_key / 2 * 2, end_of_keys});
  }
  return ranges;
}

/// A few blocks of one head's queries. A row without queries has one with none.
struct Task {
  int64_t row = 0;
  int64_t key_head = 0;
  int64_t head = 0;
  std::span<const QueryRange> ranges;
  int64_t cost_before = 0;

  bool shares_keys_with(const Task& other) const { return row == other.row && key_head == other.key_head; }
};

/// All tasks, with those that share their keys side by side.
class Work {
 public:
  Work(const Attention& attention, bool in_pairs)
      : attention_(attention), rows_(rows_of(attention)), in_pairs_(in_pairs) {
    const int64_t group = attention.query.size(1) / attention.key.size(1);
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      const std::span<const QueryRange> ranges = ranges_.emplace_back(ranges_of(attention, rows_[row]));
      for (int64_t head = 0; head < attention.query.size(1); ++head) {
        for (std::size_t first = 0; first == 0 || first < ranges.size(); first += kBlocksAtOnce) {
          const auto own = ranges.subspan(first, std::min(kBlocksAtOnce, ranges.size() - first));
          tasks_.push_back({row, head / group, head, own, cost_++});
          for (const QueryRange& range : own)
            cost_ += range.count * (simd::lanes + std::max<int64_t>(0, range.end_of_keys - range.first_key));
        }
      }
    }
  }

  const AttentionRow& row_of(const Task& task) const { return rows_[task.row]; }
  int64_t threads() const { return threads_; }

  /// Each thread gets a run of tasks of equal cost, also where there are fewer heads than threads. Calls
  /// `visit(thread, tasks, panels, blocks)` for each stretch of that which shares its keys.
  void for_each_stretch(const auto& visit) const {
    parallel_for(threads_, 4 * cost_ / threads_, [&](int64_t begin, int64_t end) {
      Scores room;
      std::deque<QueryBlock> blocks;
      while (blocks.size() < kBlocksAtOnce) blocks.emplace_back(attention_, room, in_pairs_);
      const int64_t depth = attention_.key.size(3);
      KeyPanels panels{{attention_.keys, depth, in_pairs_}, {attention_.keys, depth, in_pairs_}};
      const auto first_of = [&](int64_t thread) {
        return std::ranges::lower_bound(tasks_, cost_ * thread / threads_, {}, &Task::cost_before);
      };
      for (auto task = first_of(begin), last = first_of(end); task != last;) {
        const auto next = std::find_if_not(task, last, std::bind_front(&Task::shares_keys_with, *task));
        panels.keys.fill(HeadView(attention_.key, row_of(*task).keys, task->key_head));
        panels.values.fill(HeadView(attention_.value, row_of(*task).keys, task->key_head));
        visit(begin, std::span(task, next), panels, blocks);
        task = next;
      }
    });
  }

  /// Whether another thread has tasks with the same keys.
  bool is_split(std::span<const Task> stretch) const {
    return (&stretch.front() != &tasks_.front() &&
            stretch.front().shares_keys_with((&stretch.front())[-1])) ||
           (&stretch.back() != &tasks_.back() && stretch.back().shares_keys_with((&stretch.back())[1]));
  }

 private:
  const Attention& attention_;
  std::vector<AttentionRow> rows_;
  bool in_pairs_;
  int64_t threads_ = thread_count();
  std::deque<std::vector<QueryRange>> ranges_;
  std::vector<Task> tasks_;
  int64_t cost_ = 0;
};

void go_through_keys(const Task& task, std::deque<QueryBlock>& blocks, const KeyPanels& panels,
                     void (QueryBlock::*step)(const KeyPanels&, int64_t)) {
  if (task.ranges.empty()) return;
  const int64_t end = std::ranges::max(task.ranges, {}, &QueryRange::end_of_keys).end_of_keys;
  for (int64_t key = std::ranges::min(task.ranges, {}, &QueryRange::first_key).first_key; key < end;
       key += kBlockKeys) {
    for (std::size_t block = 0; block < task.ranges.size(); ++block) (blocks[block].*step)(panels, key);
  }
}

/// Of a dense [B, H, L], or null.
float* numbers_of(const Tensor& per_query, const AttentionRow& row, const Task& task,
                  const QueryRange& range) {
  if (!per_query.defined()) return nullptr;
  return mutable_floats_of(per_query) +
         (((row.queries.batch * per_query.size(1)) + task.head) * per_query.size(2)) + row.queries.first +
         range.first;
}

/// As QueryBlock::finish gives them.
struct Forward {
  Tensor out;
  Tensor references;
  Tensor shares;
};

void run_forward(const Work& work, const Forward& results) {
  work.for_each_stretch(
      [&](int64_t /*thread*/, std::span<const Task> tasks, const KeyPanels& panels, auto& blocks) {
        for (const Task& task : tasks) {
          const AttentionRow& row = work.row_of(task);
          for (std::size_t block = 0; block < task.ranges.size(); ++block)
            blocks[block].begin(row, task.row, task.head, task.ranges[block]);
          go_through_keys(task, blocks, panels, &QueryBlock::attend);
          for (std::size_t block = 0; block < task.ranges.size(); ++block) {
            blocks[block].finish(results.out, numbers_of(results.references, row, task, task.ranges[block]),
                                 numbers_of(results.shares, row, task, task.ranges[block]));
          }
        }
      });
}

/// The gradients that one thread has found for the keys and values of `task`.
struct KeyGradients {
  const Task* task = nullptr;
  std::array<Buffer, 2> sums;
  int64_t stride = 0;
};

void store(const KeyGradients& gradients, const Work& work, std::span<const Tensor> results) {
  for (std::size_t kind = 0; kind < results.size(); ++kind) {
    HeadView(results[kind], work.row_of(*gradients.task).keys, gradients.task->key_head)
        .store_rows(gradients.sums.at(kind).data(), gradients.stride);
  }
}

/// In the order of the threads, so that the bits are the same in each run.
void store_shared(std::vector<std::vector<KeyGradients>>& by_thread, const Work& work,
                  std::span<const Tensor> results) {
  const KeyGradients* open = nullptr;
  for (const KeyGradients& part : std::views::join(by_thread)) {
    if (open == nullptr || !part.task->shares_keys_with(*open->task)) {
      if (const KeyGradients* whole = std::exchange(open, &part)) store(*whole, work, results);
      continue;
    }
    for (std::size_t kind = 0; kind < results.size(); ++kind) {
      simd::for_elements(
          work.row_of(*part.task).keys.count() * part.stride,
          [to = open->sums.at(kind).data(), from = part.sums.at(kind).data()](int64_t i, int64_t count)
              BATON_INLINE { simd::store(to + i, simd::load(to + i) + simd::load(from + i), count); });
    }
  }
  if (open != nullptr) store(*open, work, results);
}

}  // namespace

bool Attention::is_plain() const {
  const auto fits = [&](const Tensor& tensor) {
    return tensor.is_cpu() && tensor.numel() > 0 && !tensor.is_neg() && tensor.dtype() == query.dtype() &&
           tensor.dim() == 4 && tensor.size(0) == query.size(0) && tensor.size(3) == query.size(3);
  };
  const auto is_absent_or_fits = [](const Tensor& pairs) {
    return !pairs.defined() || (pairs.is_floating_point() && !pairs.is_neg() && pairs.dim() == 4);
  };
  return (query.scalar_type() == at::kFloat || query.scalar_type() == at::kBFloat16) && fits(query) &&
         fits(key) && fits(value) && key.sizes() == value.sizes() && query.size(1) % key.size(1) == 0 &&
         is_absent_or_fits(mask) && is_absent_or_fits(keep);
}

bool Attention::multiplies_pairs() const {
  return query.scalar_type() == at::kBFloat16 && in_pairs.value_or(simd::multiplies_bf16());
}

std::tuple<Tensor, Tensor> tiled_attention(const Attention& given) {
  const Attention attention = as_blocks_read_it(given);
  const Tensor& query = attention.query;
  const Forward results{new_heads_like(query, query.scalar_type()), new_floats(query.sizes().slice(0, 3))};
  run_forward(Work(attention, attention.multiplies_pairs()), results);
  return {results.out, results.references};
}

std::array<Tensor, 3> tiled_attention_backward(const Attention& given, const Tensor& any_grad,
                                               const Tensor& out, const Tensor& logsumexp) {
  const Attention attention = as_blocks_read_it(given);
  const Tensor& query = attention.query;
  const Tensor grad = with_dense_rows(any_grad.to(query.scalar_type()));
  const Work work(attention, attention.multiplies_pairs());
  Forward forward;
  // Beside a mask's huge numbers, a logsumexp has lost the sum.
  if (out.defined() && !attention.mask.defined()) {
    forward = {with_dense_rows(out.to(query.scalar_type())), logsumexp.to(at::kFloat).contiguous()};
  } else {
    forward = {new_heads_like(query, at::kFloat), new_floats(query.sizes().slice(0, 3)),
               new_floats(query.sizes().slice(0, 3))};
    run_forward(work, forward);
  }

  std::array<Tensor, 3> results = {query, attention.key, attention.value};
  if (query.sizes() != attention.key.sizes() || !replace_with_parts_of_a_new_whole(results)) {
    for (Tensor& result : results) result = new_heads_like(result, query.scalar_type());
  }
  const std::span<const Tensor> of_keys = std::span(results).last(2);
  std::vector<std::vector<KeyGradients>> shared(work.threads());
  work.for_each_stretch([&](int64_t thread, std::span<const Task> tasks, KeyPanels& panels, auto& blocks) {
    const AttentionRow& row = work.row_of(tasks[0]);
    const int64_t stride = panels.keys.stride();
    panels.key_gradients = Buffer::zeros(row.keys.count() * stride);
    panels.value_gradients = Buffer::zeros(row.keys.count() * stride);
    for (const Task& task : tasks) {
      for (std::size_t block = 0; block < task.ranges.size(); ++block) {
        const QueryRange& range = task.ranges[block];
        blocks[block].begin(row, task.row, task.head, range);
        blocks[block].begin_backward(grad, forward.out, numbers_of(forward.references, row, task, range),
                                     numbers_of(forward.shares, row, task, range));
      }
      go_through_keys(task, blocks, panels, &QueryBlock::add_gradients);
      for (std::size_t block = 0; block < task.ranges.size(); ++block)
        blocks[block].finish_backward(results[0]);
    }
    KeyGradients own{
        tasks.data(), {std::move(panels.key_gradients), std::move(panels.value_gradients)}, stride};
    work.is_split(tasks) ? shared[thread].push_back(std::move(own)) : store(own, work, of_keys);
  });
  store_shared(shared, work, of_keys);
  return results;
}

}  // namespace baton
