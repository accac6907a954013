#include "compiler/frontend/torchscript/script_model.h"

#include <torch/csrc/jit/serialization/import.h>

#include "compiler/frontend/meta_tensor.h"
#include "compiler/frontend/torchscript/interpreter.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

std::string joined(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

void flatten(const c10::IValue& value, const std::string& name, std::vector<ModelOutput>& outputs) {
  if (value.isTensor() && value.toTensor().defined()) {
    outputs.push_back({name, value.toTensor()});
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      flatten(entry.value(),
              joined(name, entry.key().isString() ? entry.key().toStringRef() : c10::str(entry.key())),
              outputs);
    }
  } else if (value.isTuple() || value.isList()) {
    const auto fields = value.isTuple() ? value.toTupleRef().type()->schema() : nullptr;
    const at::ArrayRef<c10::IValue> items =
        value.isTuple() ? value.toTupleRef().elements().asArrayRef() : value.toListRef();
    for (std::size_t index = 0; index < items.size(); ++index) {
      flatten(items[index], joined(name, fields ? fields->arguments()[index].name() : std::to_string(index)),
              outputs);
    }
  }
}

/// The bytes of its storage that a tensor reaches.
std::pair<std::int64_t, std::int64_t> extent_of(const at::Tensor& tensor) {
  std::int64_t last = tensor.storage_offset();
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis)
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  return {tensor.storage_offset() * tensor.itemsize(), (last + 1) * tensor.itemsize()};
}

class ScriptModel : public Model {
 public:
  ScriptModel(torch::jit::Module module, const std::filesystem::path& file) : module_(std::move(module)) {
    if (!module_.find_method("forward")) {
      throw UserError(fmt::format("the model in {} has no forward method", file.string()),
                      "save the module that you would call");
    }
    for (const auto& [path, child] : module_.named_modules()) {
      paths_.try_emplace(child._ivalue().get(), path);
      if (!path.empty()) modules_.push_back(path);
      collect_weights(child, path);
    }
    for (ModelWeight& weight : weights_) {
      if (!weight.is_meta && sharing_.at(weight.value.storage().unsafeGetStorageImpl()).size() > 1)
        weight.value.set_data(weight.value.detach().clone());
    }
    collect_inputs();
  }

  const std::vector<ModelInput>& inputs() const override { return inputs_; }
  const std::vector<ModelWeight>& weights() const override { return weights_; }
  std::vector<std::string> modules() const override { return modules_; }
  bool has_eval_code() const override { return has_eval_code_; }
  void eval() override { module_.eval(); }

  std::vector<ModelOutput> run(const std::vector<at::Tensor>& inputs, RunObserver& observer) override {
    torch::jit::Stack arguments = {module_._ivalue()};
    auto next = inputs.begin();
    for (const c10::Argument& declared : forward().getSchema().arguments() | std::views::drop(1)) {
      const at::Tensor given = takes_tensor(declared) ? *next++ : at::Tensor();
      arguments.push_back(given.defined() ? given : declared.default_value().value_or(c10::IValue()));
    }
    std::vector<ModelOutput> outputs;
    const Interpreted run = interpret(forward(), arguments, paths_, observer);
    has_eval_code_ = run.asks_for_mode;
    flatten(run.result, "", outputs);
    return outputs;
  }

 private:
  torch::jit::Function& forward() const { return module_.get_method("forward").function(); }

  static bool takes_tensor(const c10::Argument& declared) {
    return c10::TensorType::get()->isSubtypeOf(*declared.type());
  }

  void collect_inputs() {
    for (const c10::Argument& declared : forward().getSchema().arguments() | std::views::drop(1)) {
      const bool optional = declared.default_value().has_value();
      if (takes_tensor(declared)) {
        inputs_.push_back({.name = declared.name(), .optional = optional});
      } else if (!optional) {
        throw UserError(
            fmt::format("the model's input '{}' is a {}, not a tensor", declared.name(),
                        declared.type()->repr_str()),
            "wrap the model in a module whose forward takes one tensor for each array of the data");
      }
    }
  }

  void collect_weights(const torch::jit::Module& module, const std::string& path) {
    const c10::ClassTypePtr type = module.type();
    for (std::size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const c10::IValue& attribute = module._ivalue()->getSlot(slot);
      if (!attribute.isTensor() || !attribute.toTensor().defined()) continue;
      const at::Tensor tensor = attribute.toTensor();
      const std::string name = joined(path, type->getAttributeName(slot));
      if (type->is_parameter(slot)) {
        const WeightRole role = tensor.requires_grad() ? WeightRole::trained : WeightRole::frozen;
        module._ivalue()->setSlot(slot, add_weight(name, tensor, role));
      } else if (type->is_buffer(slot)) {
        module._ivalue()->setSlot(slot, add_weight(name, tensor, WeightRole::buffer));
      }
    }
  }

  /// Returns the one tensor of a tied weight.
  at::Tensor add_weight(const std::string& name, const at::Tensor& tensor, WeightRole role) {
    std::vector<std::size_t>& others = sharing_[tensor.storage().unsafeGetStorageImpl()];
    for (const std::size_t index : others) {
      ModelWeight& other = weights_[index];
      const at::Tensor& loaded = loaded_[index];
      const bool same_view = tensor.storage_offset() == loaded.storage_offset() &&
                             tensor.sizes() == loaded.sizes() && tensor.strides() == loaded.strides();
      if (loaded.is_same(tensor) || (tensor.numel() > 0 && same_view)) {
        other.aliases.push_back(name);
        return other.value;
      }
      const auto [begin, end] = extent_of(tensor);
      const auto [other_begin, other_end] = extent_of(loaded);
      if (tensor.numel() > 0 && begin < other_end && other_begin < end) {
        throw UserError(
            fmt::format("the weights {} and {} are different views of the same memory", other.name, name),
            "keep one parameter, and take its views in forward");
      }
    }
    others.push_back(weights_.size());
    loaded_.push_back(tensor);
    const at::Tensor value =
        tensor.is_meta()
            ? meta_tensor(tensor.sizes(), tensor.scalar_type()).requires_grad_(tensor.requires_grad())
            : tensor;
    weights_.push_back({.name = name, .value = value, .role = role, .is_meta = tensor.is_meta()});
    return value;
  }

  torch::jit::Module module_;
  ModulePaths paths_;
  bool has_eval_code_ = false;
  std::vector<std::string> modules_;
  std::vector<ModelInput> inputs_;
  std::vector<ModelWeight> weights_;
  /// Each weight as the file gave it, which may be on the meta device.
  std::vector<at::Tensor> loaded_;
  std::map<const c10::StorageImpl*, std::vector<std::size_t>> sharing_;
};

}  // namespace

std::unique_ptr<Model> load_torchscript(const std::filesystem::path& file) {
  try {
    return std::make_unique<ScriptModel>(torch::jit::load(file.string(), at::kCPU), file);
  } catch (const UserError&) {
    throw;
  } catch (const std::exception& error) {
    const std::string message = message_of(error);
    throw UserError(fmt::format("cannot load the TorchScript file {}: {}", file.string(), message),
                    message.find("Unknown builtin op") == std::string::npos
                        ? "the file is damaged; copy it again, or save it again with torch.jit.save"
                        : "Baton has only PyTorch's own operators; write that part of the model with them");
  }
}

}  // namespace baton
