#ifndef BATON_OPERATOR_OPS_TD
#define BATON_OPERATOR_OPS_TD

include "compiler/ir/dialect.td"
include "compiler/ir/interfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Baton's own operators. The operands and attributes of each have the names and the order of its schema in
// runtime/engine/kernels. Artifacts store `callee`, so that never changes.
class Baton_OperatorOp<string mnemonic, list<Trait> traits = [], string callee = mnemonic>
    : Op<Baton_Dialect, mnemonic, traits # [Pure, Baton_OperatorCall]> {
  string overload = "kCallee";
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = "static constexpr ::llvm::StringLiteral kCallee = \"baton::" # callee # "\";" # [{
    ::llvm::StringRef getCallee() { return }] # overload # [{; }
    ArgumentsAttr getPattern() { return pattern_of(*this, kCallee); }
    void setPatternAttr(ArgumentsAttr pattern) { set_pattern(*this, kCallee, pattern); }
  }];
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser& parser, ::mlir::OperationState& result) {
      return parse_operator_op(parser, result, kCallee);
    }
    void $cppClass::print(::mlir::OpAsmPrinter& p) { print_operator_op(p, *this); }
  }];
}

class Baton_Axes<int count> : ConfinedType<Baton_Value,
    [CPred<"::mlir::cast<::baton::ir::ValueType>($_self).getTensor().shape.size() == " # count>],
    "tensor of rank " # count, "::baton::ir::ValueType">;

defvar Baton_Maybe = Optional<Baton_Value>;
defvar Baton_ValueOrNone = AnyTypeOf<[Baton_Value, NoneType]>;
defvar Baton_Number = AnyAttrOf<[I64Attr, F64Attr, Baton_Arguments], "number or size">;

//===--- Attention ---===//

defvar QueryKeyValue = (ins Baton_Axes<4>:$query, Baton_Axes<4>:$key, Baton_Axes<4>:$value);
defvar AttentionGradients = (outs Baton_Value:$grad_query, Baton_Value:$grad_key, Baton_Value:$grad_value);
defvar Band = (ins Baton_Maybe:$visible, Baton_Maybe:$query_groups, Baton_Maybe:$key_groups,
                   Baton_Maybe:$query_places, Baton_Maybe:$key_places, Baton_Number:$queries, Baton_Number:$keys,
                   I64Attr:$behind, I64Attr:$ahead, Baton_Number:$scale);
defvar BandedArguments = !con(QueryKeyValue, (ins Baton_Maybe:$mask, Baton_Maybe:$keep), Band);
defvar FlashArguments = !con(QueryKeyValue, Band,
                             (ins I64Attr:$layout, F64Attr:$dropout, I64Attr:$draw, BoolAttr:$is_split));

def Baton_AttentionOp : Baton_OperatorOp<"attention"> {
  let summary = "Scaled dot-product attention, with an additive mask or a causal one";
  let description = [{
    Baton's own operators write their required operands first, and the other arguments by name.

    ```mlir
    %y:2 = baton.attention(%q, %k, %v, causal = true, scale = 0.5) : (...) -> f32[n,2,64,8], f32[n,2,64]
    ```
  }];
  let arguments = !con(QueryKeyValue, (ins Baton_Maybe:$mask, BoolAttr:$causal, Baton_Number:$scale));
  let results = (outs Baton_Axes<4>:$out, Baton_Axes<3>:$logsumexp);
}

def Baton_AttentionBackwardOp : Baton_OperatorOp<"attention_backward"> {
  let summary = "The gradients of `baton.attention`";
  let arguments = !con((ins Baton_Value:$grad), QueryKeyValue,
                       (ins Baton_Maybe:$mask, Baton_Value:$out, Baton_Value:$logsumexp, BoolAttr:$causal,
                            Baton_Number:$scale));
  let results = AttentionGradients;
}

def Baton_BandedAttentionOp : Baton_OperatorOp<"banded_attention", [AttrSizedOperandSegments]> {
  let summary = "Attention whose mask is a band around the query, with padding and documents";
  let description = [{
    A query sees the keys from `behind` before it to `ahead` after it that are `visible` and in its group. `keep` is
    dropout's mask. Packed operands give the index of each token in the padded batch as their places.
  }];
  let arguments = BandedArguments;
  let results = (outs Baton_Axes<4>:$out);
}

def Baton_BandedAttentionBackwardOp : Baton_OperatorOp<"banded_attention_backward", [AttrSizedOperandSegments]> {
  let summary = "The gradients of `baton.banded_attention`";
  let arguments = !con((ins Baton_Value:$grad), BandedArguments);
  let results = AttentionGradients;
}

def Baton_FlashAttentionOp : Baton_OperatorOp<"flash_attention", [AttrSizedOperandSegments]> {
  let summary = "Banded attention that keeps its logsumexp, and makes its own dropout";
  let arguments = FlashArguments;
  let results = (outs Baton_Axes<4>:$out, Baton_Axes<3>:$logsumexp);
}

def Baton_FlashAttentionBackwardOp : Baton_OperatorOp<"flash_attention_backward", [AttrSizedOperandSegments]> {
  let summary = "The gradients of `baton.flash_attention`";
  let arguments = !con((ins Baton_Value:$grad, Baton_Value:$out, Baton_Value:$logsumexp), FlashArguments);
  let results = AttentionGradients;
}

//===--- The fused loss ---===//

defvar HeadArguments = (ins Baton_Axes<2>:$hidden, Baton_Axes<2>:$weight, Baton_Maybe:$bias, Baton_Axes<1>:$target,
                            I64Attr:$ignore_index);

def Baton_LinearCrossEntropyOp : Baton_OperatorOp<"linear_cross_entropy", [], "head_loss"> {
  let summary = "A linear layer and its cross-entropy, without all logits at once";
  let description = [{ With `keeps_gradient`, the third result is the loss's gradient by all logits. }];
  let overload = "getKeepsGradient() ? ::baton::kKeepingHeadLoss : ::std::string_view(kCallee)";
  let arguments = !con(HeadArguments, (ins UnitAttr:$keeps_gradient));
  let results = (outs Baton_Axes<1>:$losses, Baton_Axes<2>:$grad_hidden, Baton_Value:$logsumexp,
                      Baton_Axes<1>:$predictions);
  let hasVerifier = 1;
}

def Baton_LinearCrossEntropyBackwardOp : Baton_OperatorOp<"linear_cross_entropy_backward", [], "head_loss_backward"> {
  let summary = "The gradients of that layer's weight and bias";
  let arguments = !con((ins Baton_Value:$grad, Baton_Value:$logsumexp), HeadArguments);
  let results = (outs Baton_Value:$grad_weight, Baton_ValueOrNone:$grad_bias);
}

//===--- Experts ---===//

defvar Routes = (ins Baton_Axes<2>:$slots, Baton_Axes<1>:$order, Baton_Axes<2>:$traffic);

def Baton_GroupedMmOp : Baton_OperatorOp<"grouped_mm"> {
  let summary = "A grouped matmul as it was traced, which `raise-experts` replaces or refuses";
  let arguments = (ins Baton_Value:$input, Baton_Value:$weight, Baton_Value:$offs);
  let results = (outs Baton_Value:$out);
}

def Baton_RouteOp : Baton_OperatorOp<"route"> {
  let summary = "Sorts the tokens' choices by expert, and counts them for each peer and each expert";
  let arguments = (ins Baton_Axes<2>:$choices, I64Attr:$experts, BoolAttr:$drops_strays);
  let results = (outs Baton_Axes<2>:$slots, Baton_Axes<1>:$order, Baton_Axes<2>:$traffic, Baton_Axes<1>:$loads);
}

def Baton_DispatchOp : Baton_OperatorOp<"dispatch"> {
  let summary = "Takes tokens to their experts";
  let arguments = !con((ins Baton_Value:$tokens), Routes);
  let results = (outs Baton_Axes<2>:$routed);
}

def Baton_CombineOp : Baton_OperatorOp<"combine"> {
  let summary = "Takes routed tokens back, and with `sums` adds up those of each token";
  let arguments = !con((ins Baton_Value:$routed), Routes, (ins BoolAttr:$sums));
  let results = (outs Baton_Value:$tokens);
}

def Baton_ExpertMmOp : Baton_OperatorOp<"expert_mm"> {
  let summary = "Multiplies each expert's tokens by its matrix";
  let arguments = (ins Baton_Axes<2>:$routed, Baton_Axes<3>:$weight, Baton_Axes<1>:$loads);
  let results = (outs Baton_Axes<2>:$out);
}

def Baton_ExpertOuterOp : Baton_OperatorOp<"expert_outer"> {
  let summary = "The gradient of each expert's matrix";
  let arguments = (ins Baton_Axes<2>:$left, Baton_Axes<2>:$right, Baton_Axes<1>:$loads);
  let results = (outs Baton_Axes<3>:$out);
}

def Baton_ExpertRowsOp : Baton_OperatorOp<"expert_rows"> {
  let summary = "Repeats each expert's row of a table, such as its bias, for its tokens";
  let arguments = (ins Baton_Axes<2>:$table, Baton_Axes<1>:$loads);
  let results = (outs Baton_Axes<2>:$out);
}

def Baton_ExpertSumsOp : Baton_OperatorOp<"expert_sums"> {
  let summary = "Adds up each expert's tokens";
  let arguments = (ins Baton_Axes<2>:$routed, Baton_Axes<1>:$loads);
  let results = (outs Baton_Axes<2>:$out);
}

//===--- Quantized weights ---===//

def Baton_QuantizedMmOp : Baton_OperatorOp<"quantized_mm", [AttrSizedOperandSegments]> {
  let summary = "Multiplies by a packed matrix or its transpose, or with `loads` by that of each expert";
  let arguments = (ins Baton_Axes<2>:$input, Baton_Value:$packed, Baton_Maybe:$bias, Baton_Maybe:$loads, StrAttr:$format,
                       I64Attr:$group, StrAttr:$decoded, BoolAttr:$transposes);
  let results = (outs Baton_Axes<2>:$out);
}

//===--- Batch norm ---===//

defvar NormArguments = (ins Baton_Value:$input, Baton_Maybe:$weight, Baton_Maybe:$bias, Baton_Maybe:$running_mean,
                            Baton_Maybe:$running_var, Baton_Number:$momentum, Baton_Number:$eps);
defvar NormResults = (outs Baton_Value:$out, Baton_Value:$mean, Baton_Value:$invstd, Baton_Value:$new_running_mean,
                           Baton_Value:$new_running_var);

def Baton_BatchNormOp : Baton_OperatorOp<"batch_norm", [AttrSizedOperandSegments]> {
  let summary = "Batch norm in training, which returns its running statistics";
  let arguments = NormArguments;
  let results = NormResults;
}

def Baton_BatchMomentsOp : Baton_OperatorOp<"batch_moments"> {
  let summary = "A count and two sums for each channel, to be added up over the replicas";
  let arguments = (ins Baton_Value:$input);
  let results = (outs Baton_Axes<2>:$moments);
}

def Baton_BatchNormByOp : Baton_OperatorOp<"batch_norm_by", [AttrSizedOperandSegments]> {
  let summary = "Batch norm by the moments of all replicas";
  let arguments = !con(NormArguments, (ins Baton_Axes<2>:$moments));
  let results = NormResults;
}

def Baton_BatchNormSumsOp : Baton_OperatorOp<"batch_norm_sums"> {
  let summary = "The gradients of its weight and bias, and the sums that the input's needs of all replicas";
  let arguments = (ins Baton_Value:$grad, Baton_Value:$input, Baton_Value:$mean, Baton_Value:$invstd);
  let results = (outs Baton_Value:$grad_weight, Baton_Value:$grad_bias, Baton_Axes<2>:$sums);
}

def Baton_BatchNormGradientOp : Baton_OperatorOp<"batch_norm_gradient"> {
  let summary = "The gradient of its input";
  let arguments = (ins Baton_Value:$grad, Baton_Value:$input, Baton_Maybe:$weight, Baton_Value:$mean,
                       Baton_Value:$invstd, Baton_Axes<2>:$sums);
  let results = (outs Baton_Value:$grad_input);
}

//===--- Recurrent layers ---===//

defvar RecurrenceArguments = (ins Baton_Axes<3>:$inputs, Baton_Axes<2>:$weight, Baton_Maybe:$bias,
                                  Baton_Value:$hidden, Baton_Maybe:$cell, StrAttr:$kind);

def Baton_RecurrenceOp : Baton_OperatorOp<"recurrence", [AttrSizedOperandSegments]> {
  let summary = "The loop of an RNN, a GRU or an LSTM over its projected inputs";
  let arguments = RecurrenceArguments;
  let results = (outs Baton_Axes<3>:$outputs, Baton_ValueOrNone:$last_cell);
}

def Baton_RecurrenceBackwardOp : Baton_OperatorOp<"recurrence_backward", [AttrSizedOperandSegments]> {
  let summary = "The gradients of `baton.recurrence`";
  let arguments = !con((ins Baton_Maybe:$grad, Baton_Maybe:$grad_cell), RecurrenceArguments);
  let results = (outs Baton_Value:$grad_inputs, Baton_Value:$grad_weight, Baton_ValueOrNone:$grad_bias,
                      Baton_Value:$grad_hidden, Baton_ValueOrNone:$grad_first_cell);
}

//===--- Scans ---===//

defvar LinearAttentionArguments = (ins Baton_Axes<4>:$query, Baton_Axes<4>:$key, Baton_Axes<4>:$value,
                                       Baton_Axes<4>:$log_decay, Baton_Maybe:$beta, Baton_Axes<2>:$starts);
defvar SelectiveScanArguments = (ins Baton_Axes<3>:$input, Baton_Axes<3>:$delta, Baton_Axes<2>:$rate,
                                     Baton_Axes<3>:$key, Baton_Axes<3>:$query, Baton_Axes<2>:$starts);
defvar CausalConvArguments = (ins Baton_Axes<3>:$input, Baton_Axes<2>:$weight, Baton_Maybe:$bias,
                                  Baton_Axes<2>:$starts);

def Baton_LinearAttentionOp : Baton_OperatorOp<"linear_attention"> {
  let summary = "Gated linear attention, as in Mamba 2, or with `beta` the gated delta rule";
  let description = [{
    A scan's operands have the sequences and then their tokens first. `starts` marks the tokens at which the state
    is zero again, among them the first of each sequence.

    Each head's state `S` decays by `exp(log_decay)`, which has one number for the head or one for each channel of
    the key. Then it gains `key * u`, where `u` is the value or `beta * (value - key @ S)`. The result is `query @ S`.
    Queries and keys may have fewer heads than values.
  }];
  let arguments = LinearAttentionArguments;
  let results = (outs Baton_Axes<4>:$out);
}

def Baton_LinearAttentionBackwardOp : Baton_OperatorOp<"linear_attention_backward"> {
  let summary = "The gradients of `baton.linear_attention`";
  let arguments = !con((ins Baton_Value:$grad), LinearAttentionArguments);
  let results = !con(AttentionGradients, (outs Baton_Value:$grad_log_decay, Baton_ValueOrNone:$grad_beta));
}

def Baton_SelectiveScanOp : Baton_OperatorOp<"selective_scan"> {
  let summary = "Mamba's scan";
  let description = [{
    Each channel's state becomes `exp(delta * rate) * state + input * key`, and gives `state @ query`.
  }];
  let arguments = SelectiveScanArguments;
  let results = (outs Baton_Axes<3>:$out);
}

def Baton_SelectiveScanBackwardOp : Baton_OperatorOp<"selective_scan_backward"> {
  let summary = "The gradients of `baton.selective_scan`";
  let arguments = !con((ins Baton_Value:$grad), SelectiveScanArguments);
  let results = (outs Baton_Value:$grad_input, Baton_Value:$grad_delta, Baton_Value:$grad_rate,
                      Baton_Value:$grad_key, Baton_Value:$grad_query);
}

def Baton_CausalConvOp : Baton_OperatorOp<"causal_conv"> {
  let summary = "A depthwise convolution over each token and those before it";
  let arguments = CausalConvArguments;
  let results = (outs Baton_Axes<3>:$out);
}

def Baton_CausalConvBackwardOp : Baton_OperatorOp<"causal_conv_backward"> {
  let summary = "The gradients of `baton.causal_conv`";
  let arguments = !con((ins Baton_Value:$grad), CausalConvArguments);
  let results = (outs Baton_Value:$grad_input, Baton_Value:$grad_weight, Baton_ValueOrNone:$grad_bias);
}

#endif  // BATON_OPERATOR_OPS_TD
