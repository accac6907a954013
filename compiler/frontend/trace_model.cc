#include "compiler/frontend/any_length.h"
#include "compiler/frontend/frontend.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "compiler/tracer/recording.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

/// Users do not edit transformers' code.
std::string help_at(const Place& place, const std::string& help) {
  if (place.file.find("/transformers/") == std::string::npos) return help;
  return "choose another path in the model's config, such as experts_implementation=\"grouped_mm\", "
         "attn_implementation=\"sdpa\" or layerdrop=0; or, in a copy of that code, " +
         help;
}

class ModelTracer {
 public:
  ModelTracer(mlir::MLIRContext& context, Model& model, const TraceRequest& request)
      : context_(&context), model_(model), request_(request) {}

  std::unique_ptr<mlir::Block> trace(const Extent& extent, std::size_t counts = 0) {
    auto block = std::make_unique<mlir::Block>();
    tracing::Recording recording(context_, *block, lengths_vary());
    recording.selections = tracing::Selections(tracing::Selections::kStarts.at(counts));
    std::vector<mlir::Value> results;
    try {
      results = run(recording, extent);
    } catch (const UserError&) {
      throw;
    } catch (const tracing::Untraceable& error) {
      throw UserError(fmt::format("cannot trace {}: {}", ir::describe(recording.place()), error.what()),
                      help_at(recording.place(), error.help()));
    } catch (const std::exception& error) {
      refuse_if_about_counts(message_of(error), recording);
      throw UserError(
          fmt::format("{} fails on a batch of {}: {}", ir::describe(recording.place()),
                      batch_in_words(extent), message_of(error)),
          "give the arrays the shapes and types that the model was made for; if the file was exported "
          "for one batch size, pass that as --batch-size");
    }
    mlir::OpBuilder builder(context_);
    builder.setInsertionPointToEnd(block.get());
    builder.create<mlir::func::ReturnOp>(builder.getUnknownLoc(), results);
    ir::erase_dead_code(*block);
    eval_layers = recording.eval_layers();
    float32_places = recording.float32_places();
    primes_.at(counts) = recording.selections.primes();
    return block;
  }

  /// The sizes of `body` may be multiples of a selection's count. Nothing else may follow from one.
  void check_selections(mlir::Block& body) {
    if (primes_[0].empty()) return;
    const std::unique_ptr<mlir::Block> other = trace(request_.batch_size, 1);
    mlir::Operation* culprit = nullptr;
    const auto differences = tracing::differences(std::array{&body, other.get()}, &culprit);
    const auto is_multiple = [&](const tracing::Series& series) {
      return llvm::any_of(llvm::zip(primes_[0], primes_[1]), [&](auto both) {
        const auto [one, second] = both;
        return series[0] % one == 0 && series[0] / one * second == series[1];
      });
    };
    if (differences && llvm::all_of(*differences, is_multiple)) return;
    if (differences || culprit == nullptr) culprit = *body.getOps<ir::SelectOp>().begin();
    throw UserError(
        fmt::format("cannot trace {}: the model computes with the number of elements that a mask selects",
                    ir::describe(ir::place_of(culprit->getLoc()))),
        "take that number as a tensor, from mask.sum()");
  }

  bool lengths_vary() const {
    return std::ranges::any_of(std::views::values(request_.arrays), &TensorType::has_variables);
  }

  std::vector<std::string> output_names;
  std::set<std::string> arrays;
  tracing::EvalLayers eval_layers;
  std::set<std::string> float32_places;

 private:
  static void refuse_if_about_counts(const std::string& message, const tracing::Recording& recording) {
    const auto is_named = [&](std::int64_t prime) {
      return message.find(std::to_string(prime)) != std::string::npos;
    };
    if (std::ranges::none_of(recording.selections.primes(), is_named)) return;
    throw UserError(
        fmt::format("cannot trace {}: it needs a mask to select a certain number of elements, which depends "
                    "on the data",
                    ir::describe(recording.place())),
        "select all that must fit together with the same mask, or keep the shape and multiply by the mask");
  }

  std::vector<mlir::Value> run(tracing::Recording& recording, const Extent& extent) {
    for (const ModelWeight& weight : model_.weights()) {
      if (weight.is_declared()) recording.add_weight(weight);
    }
    const auto input = [&](const std::string& array) {
      const TensorType& type = request_.arrays.at(array);
      arrays.insert(array);
      return recording.input(array, TensorType::fixed(type.dtype, type.sizes(extent)));
    };
    std::vector<mlir::Value> results;
    output_names.clear();
    for (const ModelOutput& output : run_model(model_, request_, input, recording)) {
      output_names.push_back(output.name);
      results.push_back(recording.use(output.value));
    }
    return results;
  }

  std::string batch_in_words(const Extent& extent) const {
    std::vector<std::string> words;
    for (const std::string& array : arrays) {
      const TensorType& type = request_.arrays.at(array);
      words.push_back(
          fmt::format("{} {}", array, to_string(TensorType::fixed(type.dtype, type.sizes(extent)))));
    }
    return fmt::format("{}", fmt::join(words, ", "));
  }

  mlir::MLIRContext* context_;
  Model& model_;
  const TraceRequest& request_;
  /// Of the latest trace from each start.
  std::array<std::vector<std::int64_t>, 2> primes_;
};

/// What a trace does with its weights for one sample, apart from how that lies in memory.
std::vector<std::pair<llvm::StringRef, std::int64_t>> work_for_one_sample(mlir::Block& body) {
  std::vector<std::pair<llvm::StringRef, std::int64_t>> work;
  llvm::DenseSet<mlir::Operation*> learned;
  for (mlir::Operation& op : body) {
    const auto is_learned = [&](mlir::Value operand) { return learned.contains(operand.getDefiningOp()); };
    if (!mlir::isa<ir::ReadOp>(op) && llvm::none_of(op.getOperands(), is_learned)) continue;
    learned.insert(&op);
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (call && !ir::is_view(call) && ir::is_tensor(call.getResult(0)))
      work.emplace_back(call.family(), ir::type_of(call.getResult(0)).elements(1));
  }
  return work;
}

/// Null if the graph is only right for the batch size.
std::unique_ptr<mlir::Block> for_any_samples(ModelTracer& tracer, mlir::Block& whole_batch,
                                             const TraceRequest& request) {
  const std::int64_t batch_size = request.batch_size;
  const auto trace_at = [&](const Extent& extent) { return tracer.trace(extent); };
  if (batch_size > 3) return tracing::unify_samples(trace_at, whole_batch, batch_size);
  if (batch_size == 1 && !request.generalizes_one_sample) return nullptr;
  constexpr std::int64_t confirming_samples = 7;
  try {
    std::unique_ptr<mlir::Block> general =
        tracing::unify_samples(trace_at, *tracer.trace(confirming_samples), confirming_samples);
    if (general && batch_size == 1 && work_for_one_sample(*general) != work_for_one_sample(whole_batch))
      return nullptr;
    return general;
  } catch (const UserError&) {
    return nullptr;
  }
}

void declare_weights(mlir::OpBuilder& builder, const Model& model) {
  for (const ModelWeight& weight : model.weights()) {
    if (!weight.is_declared()) continue;
    const llvm::SmallVector<llvm::StringRef> aliases(weight.aliases.begin(), weight.aliases.end());
    builder.create<ir::WeightOp>(builder.getUnknownLoc(), weight.name, ir::name_of(weight.role),
                                 ir::type_like(builder.getContext(), weight.value),
                                 aliases.empty() ? nullptr : builder.getStrArrayAttr(aliases), nullptr,
                                 nullptr, weight.is_meta, nullptr, nullptr, nullptr, nullptr, nullptr, false,
                                 nullptr);
  }
}

void note_eval_mode(tracing::EvalLayers layers, std::vector<std::string>& notes) {
  std::vector<std::string_view> effects;
  if (layers.dropout) effects.emplace_back("dropout is off");
  if (layers.batch_norm) effects.emplace_back("batch norm uses its running statistics");
  if (effects.empty()) return;
  notes.push_back(fmt::format(
      "the model was exported in eval() mode, so {}; call train() before exporting to change that",
      fmt::join(effects, " and ")));
}

/// Where lengths vary, one of them equals the number of classes. Any other shows which axis those are on.
void settle_class_axis(ModelTracer& tracer, TraceRequest& request) {
  if ((request.loss != "cross_entropy" && request.loss != "nll") || request.loss_settings.class_axis ||
      !request.arrays.contains("target") || !request.arrays.at("target").has_variables())
    return;
  std::vector<Input> inputs;
  inputs.reserve(request.arrays.size());
  for (const auto& [name, type] : request.arrays) inputs.push_back({name, type});
  for (const std::int64_t shorter : {0, 1}) {
    std::vector<std::int64_t> lengths;
    for (const Factor& length : lengths_of(inputs)) lengths.push_back(length.at(0) - shorter);
    const Extent extent(request.batch_size, lengths);
    try {
      const std::unique_ptr<mlir::Block> body = tracer.trace(extent);
      const std::vector<std::int64_t> logits = ir::type_of(body->back().getOperands().back()).sizes(0);
      const std::vector<std::int64_t> target = request.arrays.at("target").sizes(extent);
      if (logits.size() == target.size() + 1)
        request.loss_settings.class_axis =
            std::ranges::equal(target, std::span(logits).first(target.size())) ? -1 : 1;
      return;
    } catch (const UserError&) {
      // The trace at the longest says what is wrong.
      continue;
    }
  }
}

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> trace_model(mlir::MLIRContext& context, Model& model, TraceRequest& request,
                                              std::vector<std::string>& notes) {
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  auto builder = mlir::OpBuilder::atBlockEnd(module->getBody());
  ModelTracer tracer(context, model, request);
  settle_class_axis(tracer, request);
  std::unique_ptr<mlir::Block> body = tracer.trace(request.batch_size);
  tracer.check_selections(*body);
  const std::vector<std::string> output_names = tracer.output_names;
  note_eval_mode(tracer.eval_layers, notes);
  std::unique_ptr<mlir::Block> general = for_any_samples(tracer, *body, request);
  if (!general) module.get()->setAttr(ir::kFixedBatch, builder.getUnitAttr());
  if (tracer.lengths_vary()) {
    // A failure leaves the request as it was, for another try.
    std::map<std::string, TensorType> arrays = request.arrays;
    const auto own_sizes = [&] {
      std::vector<std::vector<Size>> shapes;
      for (const std::string& array : bind_inputs(model, request))
        shapes.push_back(array.empty() ? std::vector<Size>() : arrays.at(array).shape);
      return model.sizes(shapes);
    };
    general = for_any_length([&](const Extent& extent) { return tracer.trace(extent); },
                             general ? std::nullopt : std::optional(request.batch_size), arrays, own_sizes);
    request.arrays = std::move(arrays);
  }
  if (general) body = std::move(general);

  ir::set_integer_attribute(*module, ir::kBatchSize, request.batch_size);
  if (request.precision == DType::f16) module.get()->setAttr(ir::kScaledLoss, builder.getUnitAttr());
  if (!tracer.float32_places.empty()) {
    const std::vector<std::string> places(tracer.float32_places.begin(), tracer.float32_places.end());
    module.get()->setAttr(ir::kFloat32Places,
                          builder.getStrArrayAttr(llvm::to_vector_of<llvm::StringRef>(places)));
    notes.push_back(fmt::format("the matmuls in {} stay in float32", first_few(places)));
  }
  if (request.loss) {
    module.get()->setAttr(ir::kLossChoice, builder.getStringAttr(fmt::format(
                                               "{} against 'target', added by --loss", *request.loss)));
  }
  for (const std::string& array : tracer.arrays) {
    builder.create<ir::DataOp>(builder.getUnknownLoc(), array,
                               ir::ValueType::get(&context, request.arrays.at(array)), nullptr);
  }
  declare_weights(builder, model);
  mlir::func::FuncOp step = ir::add_function(*module, ir::kStepFunction);
  step.front().erase();
  step.getBody().push_back(body.release());
  ir::update_signature(step);
  for (const auto& [index, name] : llvm::enumerate(output_names)) {
    step.setResultAttr(index, ir::kOutputName, builder.getStringAttr(name));
  }
  return module;
}

}  // namespace baton
