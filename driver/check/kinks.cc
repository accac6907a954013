#include "driver/check/kinks.h"

#include "compiler/tracer/interception.h"

namespace baton {

void Kinks::note(const Instruction& instruction, const Microbatch& samples,
                 std::span<const at::Tensor> values) {
  if (instruction.opcode != Instruction::Opcode::call || instruction.arguments.empty() ||
      instruction.arguments[0].kind != Argument::Kind::value)
    return;
  if (!tracing::kinked_operators().contains(instruction.name.substr(instruction.name.rfind(':') + 1))) return;
  const at::Tensor& input = values[instruction.arguments[0].value];
  const std::scoped_lock lock(mutex_);
  if (input.is_floating_point())
    noted_.push_back({{samples.first, samples.count}, input.clone(at::MemoryFormat::Contiguous).flatten()});
}

void Kinks::align(tracing::Call& call) {
  if (!tracing::kinked_operators().contains(std::string(call.family()))) return;
  const c10::impl::ExcludeDispatchKeyGuard plainly(c10::DispatchKey::PreDispatch);
  const at::Tensor input = call.arguments[0].toTensor();
  if (!input.requires_grad() || input.numel() == 0 || input.numel() % batch_size_ != 0 ||
      !input.isfinite().all().item<bool>())
    return;
  const std::int64_t per_sample = input.numel() / batch_size_;
  const at::Tensor aligned = input.detach().clone(at::MemoryFormat::Contiguous);
  const double rounding = tolerance_ * aligned.abs().max().item<double>();
  std::set<std::int64_t> done;
  // The program's operators are not the model's one by one, so the values themselves tell which is which.
  std::erase_if(noted_, [&](const Input& noted) {
    if (noted.flat.numel() != noted.samples.count * per_sample || done.contains(noted.samples.first))
      return false;
    const at::Tensor own = aligned.view(-1).narrow(0, noted.samples.first * per_sample, noted.flat.numel());
    if (!(own - noted.flat).abs().le(rounding).all().item<bool>()) return false;
    crossings_ += own.gt(0).ne(noted.flat.gt(0)).sum().item<std::int64_t>();
    own.copy_(noted.flat);
    return done.insert(noted.samples.first).second;
  });
  const at::Tensor moved = aligned + (input - input.detach());
  call.arguments[0] = call.schema().is_mutable() ? input.copy_(moved) : moved;
}

}  // namespace baton
