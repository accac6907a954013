#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "runtime/engine/step/collect.h"
#include "runtime/engine/step/in_process.h"
#include "runtime/engine/step/saving.h"
#include "runtime/engine/step/trainer.h"
#include "runtime/engine/transport/blocking.h"
#include "runtime/io/checkpoint/export.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/safetensors/safetensors.h"
#include "tests/runtime/chain.h"
#include "tests/runtime/scratch.h"

namespace baton {
namespace {

StepReport train_one(Trainer& trainer, Step step) {
  trainer.compute_gradients(std::move(step));
  trainer.update();
  return trainer.report();
}

using testing::HasSubstr;

const std::vector<std::vector<int>> kLayouts = {{1}, {1, 1, 1}, {3}, {2, 2}, {2, 1, 1}};
constexpr std::array kModes = {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::full};
const UpdateOptions kAdam{.optimizer = {.kind = OptimizerKind::adamw, .weight_decay = 0.1, .eps = 1e-3},
                          .learning_rate = 0.01,
                          .clip_norm = 0.5};

struct Outcome {
  std::vector<double> losses;
  std::map<std::string, at::Tensor> weights;
  std::int64_t peak_state_bytes = 0;
};

/// Trains the steps after the newest checkpoint in `out`, up to `last`, and saves another.
Outcome train(const Chain& chain, const std::filesystem::path& out, std::int64_t last,
              const UpdateOptions& options = kAdam) {
  const Program program = chain.program();
  const CheckpointStore store(out);
  const std::optional<Checkpoint> checkpoint = store.newest_whole();
  const WeightSource source = [&](int weight, std::int64_t first, const at::Tensor& into) {
    if (checkpoint && weight < chain.weights())
      return checkpoint->read_value(program.weights[weight], first, into);
    into.copy_(chain.initial(weight).view(-1).narrow(0, first, into.numel()));
  };
  CheckpointManifest manifest{.step = last,
                              .weights = {program.weights.begin(), program.weights.begin() + chain.weights()},
                              .shards = std::vector<ShardFile>(program.ranks.size())};
  Outcome outcome;
  std::filesystem::create_directories(out);
  run_ranks_as_threads(static_cast<int>(program.ranks.size()), [&](Transport& transport) {
    RankLoop loop(program, transport, c10::kCPU, source);
    Trainer trainer(loop, options);
    if (checkpoint) restore_optimizer(loop, trainer, *checkpoint);
    for (std::int64_t step = checkpoint ? checkpoint->manifest().step + 1 : 1; step <= last; ++step) {
      const std::int64_t samples = step == 2 ? 1 : chain.batch_size;
      const StepReport report =
          train_one(trainer, {.number = step, .samples = samples, .inputs = {chain.batch(step, samples)}});
      if (transport.rank() == 0) outcome.losses.push_back(report.metrics[0]);
    }
    ShardWriter(
        loop, trainer, source, false,
        {[&](std::int64_t /*step*/, const ShardFile& shard) { manifest.shards[transport.rank()] = shard; },
         [](const std::exception& error) { ADD_FAILURE() << error.what(); }})
        .save(FinishedStep::of(last, loop, trainer), store.path_of(last));
    save_weights(loop, source, [&] { return ModelWriter(out / "weights", program.weights); });
    const std::vector<std::int64_t> bytes = collect_records(loop, trainer.peak_state_bytes());
    if (!bytes.empty()) outcome.peak_state_bytes = std::ranges::max(bytes);
  });
  store.commit(manifest, 1);
  outcome.weights = read_safetensors(out / "weights");
  return outcome;
}

void expect_close(const Outcome& actual, const Outcome& expected, double tolerance) {
  EXPECT_NEAR(actual.losses.back(), expected.losses.back(), 10 * tolerance * expected.losses.back());
  ASSERT_EQ(actual.weights.size(), expected.weights.size());
  for (const auto& [name, weight] : expected.weights)
    EXPECT_LE((actual.weights.at(name) - weight).abs().max().item<double>(), tolerance) << name;
}

void for_each_layout(const std::function<void(const Chain&)>& check) {
  for (const std::vector<int>& replicas : kLayouts) {
    for (const Sharding shard : kModes) {
      SCOPED_TRACE(fmt::format("replicas {}, mode {}", replicas, static_cast<int>(shard)));
      check(
          {.layers = 6, .width = 67, .tied = true, .replicas = replicas, .microbatches = 6, .shard = shard});
    }
  }
}

TEST(Training, EveryLayoutGivesAutogradsGradientsOnFullAndShortBatches) {
  for_each_layout([](const Chain& chain) {
    std::vector<at::Tensor> weights(chain.weights());
    for (int weight = 0; weight < chain.weights(); ++weight) weights[weight] = chain.initial(weight);
    for (const std::int64_t samples : {12, 7, 1}) {
      const auto [loss, gradients] = chain.loss_and_gradients(weights, chain.batch(1, samples));
      const StepGradients actual = gradients_of_one_step(
          chain.program(), [&](const Weight& weight) { return weights[std::stoi(weight.name.substr(1))]; },
          {chain.batch(1, samples)}, 0);
      EXPECT_NEAR(actual.loss, loss, 1e-5 * loss);
      for (int weight = 0; weight < chain.weights(); ++weight) {
        EXPECT_TRUE(actual.gradients.at(fmt::format("w{}", weight)).allclose(gradients[weight], 1e-4, 1e-5))
            << weight;
      }
    }
  });
}

TEST(Training, ClippingScalesTheStepToTheNormAndCountsATiedWeightOnce) {
  const auto folder = scratch_folder();
  for_each_layout([&](const Chain& chain) {
    std::filesystem::remove_all(folder);
    const Outcome outcome = train(chain, folder, 1, {.learning_rate = 1, .clip_norm = 0.25});
    double squares = 0;
    for (int weight = 0; weight < chain.weights(); ++weight) {
      squares += (outcome.weights.at(fmt::format("w{}", weight)) - chain.initial(weight))
                     .square()
                     .sum()
                     .item<double>();
    }
    EXPECT_NEAR(std::sqrt(squares), 0.25, 1e-4);
    EXPECT_TRUE(outcome.weights.at("head").equal(outcome.weights.at("w0")));
  });
}

TEST(Training, ARunGoesOnExactlyOnItsLayoutAndWithinRoundingOnAnother) {
  const auto folder = scratch_folder();
  const Chain other{.layers = 6, .width = 67, .tied = true, .replicas = {2, 2, 2}, .shard = Sharding::full};
  const Outcome reference = train({.layers = 6, .width = 67, .tied = true}, folder / "reference", 4);
  for_each_layout([&](const Chain& chain) {
    for (const char* name : {"whole", "resumed", "moved"}) std::filesystem::remove_all(folder / name);
    const Outcome whole = train(chain, folder / "whole", 4);
    expect_close(whole, reference, 1e-5);
    train(chain, folder / "resumed", 2);
    std::filesystem::copy(folder / "resumed", folder / "moved", std::filesystem::copy_options::recursive);
    expect_close(train(chain, folder / "resumed", 4), whole, 0);
    expect_close(train(other, folder / "moved", 4), reference, 1e-5);
    EXPECT_EQ(export_checkpoint(folder / "resumed", folder / "exported"), 4);
    EXPECT_EQ(bytes_in(folder / "exported"), bytes_in(folder / "whole/weights"));
  });
}

TEST(Training, EachShardingModeHoldsLessAndFullOnFourReplicasAtMost35Percent) {
  const auto folder = scratch_folder();
  std::vector<double> bytes;
  for (const Sharding shard : kModes) {
    const Chain chain{.layers = 24, .width = 64, .replicas = {4}, .shard = shard};
    bytes.push_back(
        static_cast<double>(train(chain, folder / std::to_string(bytes.size()), 1).peak_state_bytes));
  }
  EXPECT_EQ(bytes[0], 24 * 64 * 64 * 4 * 4);
  EXPECT_EQ(bytes[1] / bytes[0], 0.625);
  EXPECT_LT(bytes[2] / bytes[0], 0.46);
  EXPECT_LE(bytes[3] / bytes[0], 0.35);
}

TEST(Training, ANumberThatIsNotFiniteNamesTheStepAndTheStageThatMadeIt) {
  const Chain chain{.layers = 3, .replicas = {1, 1, 1}};
  const Program program = chain.program();
  std::mutex mutex;
  std::map<std::int64_t, std::string> messages;
  run_ranks_as_threads(3, [&](Transport& transport) {
    RankLoop loop(program, transport, c10::kCPU, source_of_tensors([&](int weight) {
                    return chain.initial(weight) * (weight == 1 ? NAN : 1);
                  }));
    try {
      Trainer trainer(loop, {.learning_rate = 1});
      train_one(trainer, {.number = 5, .samples = 12, .inputs = {chain.batch(1, 12)}});
    } catch (const NotFinite& error) {
      const std::scoped_lock lock(mutex);
      messages[error.order()] = error.what();
    }
  });
  ASSERT_EQ(messages.size(), 3);
  EXPECT_THAT(messages.begin()->second,
              testing::AllOf(HasSubstr("step 5"), HasSubstr("stage 1, in the results of its forward")));
}

TEST(Training, AllRanksSkipAStepThatOverflowsAndGoOnWithHalfTheScale) {
  const auto folder = scratch_folder();
  const Chain chain{.tied = true, .scales_loss = true, .replicas = {2, 2}, .shard = Sharding::full};
  const Outcome first = train(chain, folder / "resumed", 1);
  for (int weight = 0; weight < chain.weights(); ++weight) {
    EXPECT_TRUE(first.weights.at(fmt::format("w{}", weight)).equal(chain.initial(weight)));
  }
  expect_close(train(chain, folder / "resumed", 4), train(chain, folder / "whole", 4), 0);

  // The first step that is not skipped is the second, with no trace of the scale in it.
  const Outcome second = train(chain, folder / "plain", 2, {.learning_rate = 1});
  const auto [loss, gradients] =
      chain.loss_and_gradients({chain.initial(0), chain.initial(1), chain.initial(2)}, chain.batch(2, 1));
  EXPECT_TRUE((chain.initial(1) - second.weights.at("w1")).allclose(gradients[1], 1e-2, 1e-3));
}

TEST(Training, RanksThatBothReceiveFirstAreFoundToDeadlock) {
  const Chain chain{.replicas = {1, 1}};
  Program program = chain.program();
  std::vector<Action>& actions = program.ranks[0].actions;
  const auto receive = std::ranges::find(actions, Action::Kind::receive, &Action::kind);
  std::rotate(actions.begin(), receive, receive + 1);
  EXPECT_THAT(
      [&] {
        gradients_of_one_step(
            program, [&](const Weight&) { return chain.initial(0); }, {chain.batch(1, 12)}, 0);
      },
      testing::ThrowsMessage<std::logic_error>(HasSubstr("deadlock")));
}

}  // namespace
}  // namespace baton
