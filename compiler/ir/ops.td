#ifndef BATON_OPS_TD
#define BATON_OPS_TD

include "compiler/ir/operator_ops.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Baton_Op<string mnemonic, list<Trait> traits = []> : Op<Baton_Dialect, mnemonic, traits>;

defvar UsesSymbol = DeclareOpInterfaceMethods<SymbolUserOpInterface>;

//===--- Declarations ---===//

def Baton_DataOp : Baton_Op<"data", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares an array of the training data";
  let description = [{ With a `padding`, its samples may be shorter than its type, and are filled up with that. }];
  let arguments = (ins StrAttr:$array, TypeAttrOf<Baton_Value>:$type, OptionalAttr<F64Attr>:$padding);
  let assemblyFormat = "$array attr-dict `:` custom<TensorAttr>($type)";
}

def Baton_WeightOp : Baton_Op<"weight", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares a parameter or a buffer";
  let description = [{
    The role is `trained`, `frozen`, `buffer` or `constant`. `aliases` are a tied weight's other names.
    The type is the stored one. `computed` and `master` name the element types that a rank computes with and that
    it updates, where those differ. A weight that `is_meta` gets its contents when a run starts.
    With a `split`, as `baton.collective` has it, the type is that of one rank's part. The replicas shard the
    weights of a `unit` as one. The experts along the first axis of an `expert_parallel` weight are sharded over that many replicas,
    and the type is that of one's. A `quantized` weight is held in that format, with a scale for each `group` of a row's
    elements, or of a column's if it is `transposed`. It decodes to `decoded`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$role, TypeAttrOf<Baton_Value>:$type,
                       OptionalAttr<StrArrayAttr>:$aliases, OptionalAttr<StrAttr>:$computed,
                       OptionalAttr<StrAttr>:$master, UnitAttr:$is_meta,
                       OptionalAttr<DenseI64ArrayAttr>:$split, OptionalAttr<I32Attr>:$unit,
                       OptionalAttr<I32Attr>:$expert_parallel, OptionalAttr<StrAttr>:$quantized,
                       OptionalAttr<I32Attr>:$group, UnitAttr:$transposed, OptionalAttr<StrAttr>:$decoded);
  let assemblyFormat = "$sym_name custom<Word>($role) attr-dict `:` custom<TensorAttr>($type)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::baton::WeightRole weight_role();
    const ::baton::TensorType& tensor_type();
    ::baton::WeightPlacement placement();
    /// Leaves it one part along `tensor` or `expert`.
    void divide(::baton::MeshAxis axis, const ::baton::Split& split);
    /// With the type of a rank's part.
    ::baton::Weight declaration();
    void set_quantization(const ::baton::Quantization& quantization);
  }];
}

//===--- Computation ---===//

def Baton_AtenOp : Baton_Op<"aten", [Pure, Baton_OperatorCall]> {
  let summary = "Calls an operator of the LibTorch dispatcher";
  let description = [{
    The arguments are those of the operator's schema, in order; trailing defaults are not written.
    The operator may not change its operands. An undefined result has the type `none`.

    ```mlir
    %y = baton.aten sum.dim_IntList(%x, [1], true) : (f32[n,12]) -> f32[n,1]
    ```
  }];
  let arguments = (ins StrAttr:$callee, Baton_Arguments:$pattern, Variadic<Baton_Value>:$tensors);
  let results = (outs Variadic<AnyTypeOf<[Baton_Value, NoneType]>>:$outputs);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Baton_ConstantOp : Baton_Op<"constant", [Pure]> {
  let summary = "A tensor that is known at compile time";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$value attr-dict `->` custom<Tensor>(type($result))";
  let hasVerifier = 1;
}

def Baton_InputOp : Baton_Op<"input", [Pure]> {
  let summary = "The samples at hand of an array of the training data";
  let arguments = (ins StrAttr:$array);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$array attr-dict `:` custom<Tensor>(type($result))";
}

def Baton_ReadOp : Baton_Op<"read", [Pure, UsesSymbol]> {
  let summary = "A weight's value at the start of the function";
  let description = [{
    It has the weight's computed type, or is a parameter's cast to half precision, which is made once a step. A quantized
    weight is decoded by each read, unless that has its packed type.
  }];
  let arguments = (ins FlatSymbolRefAttr:$weight);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$weight attr-dict `:` custom<Tensor>(type($result))";
}

def Baton_RandomOp : Baton_Op<"random", [Pure]> {
  let summary = "Random numbers that do not depend on the layout";
  let description = [{
    The distribution is `uniform`, `normal`, `bernoulli`, which is 1 with probability `p`, or `dropout`,
    which is 0 with probability `p` and else 1 / (1 - p). In evaluation the last two give their means.
    `stream` tells the random operations of one step apart. `samples` is <axis, outer, inner>; until that is known,
    `like` may give a tensor that keeps its samples in the same way.
  }];
  let arguments = (ins StrAttr:$distribution, I64Attr:$stream, DefaultValuedOptionalAttr<F64Attr, "0.0">:$p,
                       OptionalAttr<Baton_Arguments>:$samples, Optional<Baton_Value>:$like);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = [{
    custom<Word>($distribution) $stream (`samples` `` $samples^)? (`like` $like^ `:` qualified(type($like)))? attr-dict
    `->` custom<Tensor>(type($result))
  }];
  let hasVerifier = 1;
}

def Baton_SelectOp : Baton_Op<"select"> {
  let summary = "The `nonzero` of a mask that depends on the data, as it was traced";
  let description = [{
    A large prime stands for the number of selected elements, here and in all sizes that follow from it. Equal masks have
    the same one. `mask-selections` replaces all that.
  }];
  let arguments = (ins Baton_Value:$mask);
  let results = (outs Baton_Value:$indices);
  let assemblyFormat = "$mask attr-dict `:` custom<Tensor>(type($mask)) `->` custom<Tensor>(type($indices))";
}

def Baton_LossScaleOp : Baton_Op<"loss_scale", [Pure]> {
  let summary = "The factor that keeps this step's float16 gradients in range";
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "attr-dict `:` custom<Tensor>(type($result))";
}

def Baton_SamplesOfOp : Baton_Op<"samples_of", [Pure, AllTypesMatch<["whole", "result"]>]> {
  let summary = "The samples at hand of a value that was computed for the whole batch";
  let description = [{ `samples` is <axis, outer, inner>: that axis is a flattened [outer, n, inner]. }];
  let arguments = (ins Baton_Value:$whole, Baton_Arguments:$samples);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$whole $samples attr-dict `:` custom<Tensor>(type($whole))";
  let hasVerifier = 1;
}

def Baton_LiveOp : Baton_Op<"live", [AttrSizedOperandSegments]> {
  let summary = "Marks the tokens that can reach the loss through some values";
  let description = [{
    It stands in the token finder function, which sees only the data. `variable` counts the marks, and `work` is the
    multiply-adds that each costs. `tokens` says that the model embeds them. `first_copies` has for each token the flat
    index of the first that has the same prefix. With it, the set holds those in place of the marked ones. `owners` has each
    token's part of its sequence. With it, the set holds the part at hand, or if it is `joined` all parts so far.
  }];
  let arguments = (ins I32Attr:$variable, Baton_Value:$marks, F64Attr:$work, UnitAttr:$tokens,
                       Optional<Baton_Value>:$first_copies, Optional<Baton_Value>:$owners, UnitAttr:$joined);
  let assemblyFormat = [{
    $variable `,` $marks (`first_copies` $first_copies^ `:` qualified(type($first_copies)))?
    (`owners` $owners^ `:` qualified(type($owners)))? attr-dict `:` custom<Tensor>(type($marks))
  }];
  let hasVerifier = 1;
}

def Baton_PlacesOp : Baton_Op<"places", [Pure]> {
  let summary = "The flat indices of the tokens in a live set, ascending";
  let description = [{ The size of the result is the variable that counts the set. }];
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "attr-dict `:` custom<Tensor>(type($result))";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int variable();
  }];
}

def Baton_FirstCopiesOp : Baton_Op<"first_copies", [Pure]> {
  let summary = "For every token, where its first copy is in a live set that holds shared prefixes once";
  let arguments = (ins I32Attr:$variable);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$variable attr-dict `:` custom<Tensor>(type($result))";
}

def Baton_GatherOp : Baton_Op<"gather"> {
  let summary = "Hands a micro-batch's part of a value to the whole region";
  let description = [{
    The parts are joined along `samples`, or without that summed. The gradient comes back as an argument of the step function.
  }];
  let arguments = (ins StrAttr:$label, Baton_Value:$part, OptionalAttr<Baton_Arguments>:$samples);
  let assemblyFormat = "$label `,` $part (`samples` `` $samples^)? attr-dict `:` custom<Tensor>(type($part))";
}

def Baton_GatheredOp : Baton_Op<"gathered", [Pure]> {
  let summary = "The whole batch's value, in the function of the whole region";
  let arguments = (ins StrAttr:$label);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$label attr-dict `:` custom<Tensor>(type($result))";
}

def Baton_TotalOp : Baton_Op<"total", [Pure, AllTypesMatch<["term", "result"]>]> {
  let summary = "The sum of a value over all micro-batches of the step";
  let description = [{
    It is for counts that scale other sums, as in a balance loss. A first forward pass adds up their terms, so no term
    may depend on a total. No gradient passes through it.
  }];
  let arguments = (ins StrAttr:$label, Baton_Value:$term);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$label `,` $term attr-dict `:` custom<Tensor>(type($term))";
}

def Baton_WriteOp : Baton_Op<"write", [UsesSymbol]> {
  let summary = "Replaces a buffer's contents when the function ends";
  let arguments = (ins Baton_Value:$value, FlatSymbolRefAttr:$weight);
  let assemblyFormat = "$value `to` $weight attr-dict `:` custom<Tensor>(type($value))";
}

def Baton_AccumulateOp : Baton_Op<"accumulate", [UsesSymbol]> {
  let summary = "Adds to a weight's gradient";
  let description = [{
    The value has the weight's elements in any shape. With `fused`, the operation that makes it adds it there itself.
  }];
  let arguments = (ins Baton_Value:$value, FlatSymbolRefAttr:$weight, UnitAttr:$fused);
  let assemblyFormat = "$value `into` $weight attr-dict `:` custom<Tensor>(type($value))";
}

def Baton_ReportOp : Baton_Op<"report"> {
  let summary = "Adds one element to a metric of the step, such as the loss";
  let arguments = (ins StrAttr:$metric, Baton_Value:$value);
  let assemblyFormat = "$metric `,` $value attr-dict `:` custom<Tensor>(type($value))";
  let hasVerifier = 1;
}

def Baton_PredictOp : Baton_Op<"predict"> {
  let summary = "Offers an output of the model, with the samples first, to `baton eval`";
  let arguments = (ins StrAttr:$output, Baton_Value:$value);
  let assemblyFormat = "$output `,` $value attr-dict `:` custom<Tensor>(type($value))";
}

def Baton_FusionOp : Baton_Op<"fusion", [SingleBlock, RecursiveMemoryEffects]> {
  let summary = "A chain of operations that runs as one generated kernel";
  let description = [{ All operands broadcast to the shape of `domain`. `kernel` is the number that `inspect --kernels` shows. }];
  let arguments = (ins TypeAttrOf<Baton_Value>:$domain, UnitAttr:$reduces, OptionalAttr<I32Attr>:$kernel);
  let results = (outs Variadic<Baton_Value>:$outputs);
  let regions = (region SizedRegion<1>:$chain);
  let assemblyFormat = "`over` custom<TensorAttr>($domain) attr-dict-with-keyword `->` custom<Tensors>(type($outputs)) $chain";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    const ::baton::TensorType& domain_type();
    /// What the chain reads, in the order of first use.
    ::llvm::SmallVector<::mlir::Value> inputs();
    ::mlir::OperandRange yielded();
    /// Whether one of those varies along the domain's last axis.
    bool has_columns(::mlir::Value value);
  }];
}

def Baton_YieldOp : Baton_Op<"yield", [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "Gives a fusion its results";
  let arguments = (ins Variadic<Baton_Value>:$values);
  let assemblyFormat = "$values attr-dict `:` custom<Tensors>(type($values))";
}

def Baton_CutOp : Baton_Op<"cut"> {
  let summary = "Marks a place where the model itself asks for a cut";
  let assemblyFormat = "attr-dict";
}

//===--- The mesh ---===//

def Baton_CollectiveOp : Baton_Op<"collective", [Pure]> {
  let summary = "Changes a value's placement among the ranks along one axis of the mesh";
  let description = [{
    The axis is `tensor`, whose size is the module's `baton.tensor_parallel`, `replica` or `context`. All ranks along it run the same
    function, so they agree on which collectives run, and in which order.

    | Kind | From | To | Derivative |
    | --- | --- | --- | --- |
    | `all_reduce` | a term of a sum | whole | none needed |
    | `reduce_scatter` | a term of a sum | split | `all_gather` |
    | `all_gather` | split | whole | `part` |
    | `part` | whole | split, with no message | `all_gather` |
    | `enter` | whole | whole, for an operation on parts | `all_reduce` |

    `split` is the tensor's axis and then the segments that repeat along it. Each rank has one chunk of each segment.

    Along `context`, a part has its own tokens of a live set, and a whole value has a term of its gradient in each part.
    So `reduce_scatter` is the derivative of both `all_gather` and `all_reduce`. That of `enter` is `part`, which leaves zeros in
    all parts but one. A sequence chunk sees only those before it, which keep their values under the `label`.

    ```mlir
    %y = baton.collective all_gather over tensor split [1, 4, 4, 4] %x : f32[n,6] -> f32[n,12]
    ```
  }];
  let arguments = (ins StrAttr:$kind, StrAttr:$over, OptionalAttr<DenseI64ArrayAttr>:$split, Baton_Value:$input,
                       OptionalAttr<I32Attr>:$label);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = [{
    custom<Word>($kind) `over` custom<Word>($over) (`split` $split^)? $input attr-dict
    `:` custom<Tensor>(type($input)) `->` custom<Tensor>(type($result))
  }];
  let hasVerifier = 1;
}

def Baton_OwnIndicesOp : Baton_Op<"own_indices", [Pure]> {
  let summary = "Where indices into a split axis fall in the rank's own part";
  let description = [{
    The axis has `count` positions. The result is -1 for an index that is in another part, or is `ignored`.
  }];
  let arguments = (ins Baton_Value:$indices, I64Attr:$count, OptionalAttr<I64Attr>:$ignored);
  let results = (outs Baton_Value:$result);
  let assemblyFormat = "$indices `among` $count attr-dict `:` custom<Tensor>(type($indices)) `->` custom<Tensor>(type($result))";
  let hasVerifier = 1;
}

def Baton_ShardOp : Baton_Op<"shard"> {
  let summary = "Moves a sharded unit of weights among the replicas";
  let description = [{
    `gather` starts an all-gather of its values, which the next read of them waits for, and `release` frees them.
    `scatter` is a reduce-scatter of its gradients so far.
  }];
  let arguments = (ins StrAttr:$move, I32Attr:$unit);
  let assemblyFormat = "custom<Word>($move) $unit attr-dict";
  let hasVerifier = 1;
}

//===--- The schedule ---===//

def Baton_ScheduleOp : Baton_Op<"schedule", [NoTerminator, SingleBlock, HasParent<"::mlir::ModuleOp">]> {
  let summary = "All tasks of a step in one order, with the stage of each chunk";
  let arguments = (ins StrAttr:$kind, DenseI32ArrayAttr:$stages, I32Attr:$microbatches, F64Attr:$seconds);
  let regions = (region SizedRegion<1>:$tasks);
  let assemblyFormat = [{
    $kind `stages` $stages `microbatches` $microbatches `seconds` $seconds attr-dict-with-keyword $tasks
  }];
}

def Baton_TaskOp : Baton_Op<"task", [HasParent<"ScheduleOp">]> {
  let summary = "The forward, backward or weight phase of one chunk for one micro-batch";
  let arguments = (ins StrAttr:$phase, I32Attr:$chunk, I32Attr:$microbatch,
                       DefaultValuedOptionalAttr<F64Attr, "0.0">:$start,
                       DefaultValuedOptionalAttr<F64Attr, "0.0">:$end);
  let assemblyFormat = "custom<Word>($phase) `chunk` $chunk `microbatch` $microbatch attr-dict";
  let hasVerifier = 1;
}

//===--- The program of a rank ---===//

def Baton_RankOp : Baton_Op<"rank", [NoTerminator, SingleBlock, HasParent<"::mlir::ModuleOp">]> {
  let summary = "What one process does in a step, in order";
  let arguments = (ins I32Attr:$stage, I32Attr:$replica, DefaultValuedOptionalAttr<I32Attr, "0">:$tensor_rank);
  let regions = (region SizedRegion<1>:$actions);
  let assemblyFormat = "$stage `replica` $replica attr-dict-with-keyword $actions";
}

class Baton_ActionOp<string mnemonic, list<Trait> traits = []>
    : Baton_Op<mnemonic, traits # [HasParent<"RankOp">]>;

def Baton_CallOp : Baton_ActionOp<"call", [UsesSymbol]> {
  let summary = "Runs a chunk's function on the slots that its arguments and results name";
  let arguments = (ins FlatSymbolRefAttr:$function, OptionalAttr<I32Attr>:$microbatch);
  let assemblyFormat = "$function (`[` $microbatch^ `]`)? attr-dict";
}

def Baton_SendOp : Baton_ActionOp<"send"> {
  let summary = "Starts sending a slot of one micro-batch";
  let arguments = (ins I32Attr:$slot, I32Attr:$microbatch, I32Attr:$peer, TypeAttrOf<Baton_Value>:$type);
  let assemblyFormat = "`slot` $slot `` `[` $microbatch `]` `to` $peer attr-dict `:` custom<TensorAttr>($type)";
}

def Baton_RecvOp : Baton_ActionOp<"recv"> {
  let summary = "Starts receiving a slot of one micro-batch";
  let arguments = (ins I32Attr:$slot, I32Attr:$microbatch, I32Attr:$peer, TypeAttrOf<Baton_Value>:$type);
  let assemblyFormat = "`slot` $slot `` `[` $microbatch `]` `from` $peer attr-dict `:` custom<TensorAttr>($type)";
}

def Baton_AllReduceOp : Baton_ActionOp<"all_reduce"> {
  let summary = "Sums the gradients of weights over the ranks that hold them";
  let arguments = (ins FlatSymbolRefArrayAttr:$weights, DenseI32ArrayAttr:$ranks);
  let assemblyFormat = "$weights `among` $ranks attr-dict";
}

def Baton_UpdateOp : Baton_ActionOp<"update"> {
  let summary = "Ends the step with the optimizer";
  let assemblyFormat = "attr-dict";
}

#endif  // BATON_OPS_TD
