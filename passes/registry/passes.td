#ifndef BATON_PASSES_TD
#define BATON_PASSES_TD

include "mlir/Pass/PassBase.td"

class Baton_Pass<string name, string purpose> : Pass<"baton-" # name, "::mlir::ModuleOp"> {
  let summary = purpose;
  let dependentDialects = ["::baton::ir::BatonDialect", "::mlir::func::FuncDialect"];
}

def Freeze : Baton_Pass<"freeze", "Takes the parameters that match a pattern out of training"> {
  let options = [ListOption<"patterns", "patterns", "std::string", "Shell patterns of parameters or modules">];
}

def FindLoss : Baton_Pass<"find-loss", "Picks the output that is the loss, and reports it"> {
  let options = [Option<"output", "output", "std::string", "", "The output's name or index">];
}

def Simplify : Baton_Pass<"simplify", "Folds constants, and removes dead and common code">;

def RaiseExperts : Baton_Pass<"raise-experts", "Turns sorts and grouped matmuls into routes, dispatches and combines">;

def GeneralizeBatchSize : Baton_Pass<"generalize-batch-size", "Frees a model of the batch size at which it was exported">;

def MaskSelections : Baton_Pass<"mask-selections", "Computes on all rows in place of selected ones, and masks them where they meet">;

def SinkUpdates : Baton_Pass<"sink-updates", "Moves what a buffer's new value needs to where that is first used">;

def SeparateSamples : Baton_Pass<"separate-samples", "Cuts the model into a region that keeps the samples apart and a whole one"> {
  let options = [Option<"always", "always", "bool", "false", "Also where the whole region is large">];
}

def ReduceEarly : Baton_Pass<"reduce-early", "Sums each token's logits before masks and sums over the tokens"> {
  let options = [Option<"least", "least", "int64_t", "0", "The logits of one sample from which on it does">];
}

def SplitTensors : Baton_Pass<"split-tensors", "Derives tensor parallelism, and inserts its collectives"> {
  let options = [Option<"degree", "degree", "int", "2", "The ranks that split the weights">];
}

def NameMasks : Baton_Pass<"name-masks", "Hands attention its masks as bands and choices of keys, and unrepeated heads">;

def DropTokens : Baton_Pass<"drop-tokens", "Leaves out the tokens of padded arrays that cannot reach the loss">;

def UseFlash : Baton_Pass<"use-flash", "Hands flash attention what it can run, in a module for GPUs">;

def FuseHead : Baton_Pass<"fuse-head", "Fuses a linear head with its cross-entropy"> {
  let options = [Option<"least", "least", "int64_t", "0", "The logits of one sample from which on it does">];
}

def TileHeads : Baton_Pass<"tile-heads", "Computes any other function of a head's logits in tiles of tokens"> {
  let options = [Option<"least", "least", "int64_t", "0", "The logits of one sample from which on it does">];
}

def TileGradients : Baton_Pass<"tile-gradients", "Puts the backward pass of tiled heads into their loops">;

def CountRoutedTokens : Baton_Pass<"count-routed-tokens", "Gives each layer of experts a variable for the tokens that it works on">;

def AssignWeightTypes : Baton_Pass<"assign-weight-types", "Gives each weight its computed type and its master's"> {
  let options = [Option<"masters", "masters", "bool", "true", "Update half-precision weights in float32">];
}

def DecomposeNorms : Baton_Pass<"decompose-norms", "Writes layer norms in the operators that generated kernels take">;

def MarkRematerialized : Baton_Pass<"mark-rematerialized", "Marks the activations that generated kernels compute again for nothing">;

def Differentiate : Baton_Pass<"differentiate", "Appends the backward and the weight phase">;

def ShardExperts : Baton_Pass<"shard-experts", "Leaves each replica its own experts of each layer"> {
  let options = [Option<"degree", "degree", "int", "2", "The replicas that share the experts">];
}

def FuseAccumulations : Baton_Pass<"fuse-accumulations", "Lets matmuls and their kin add a weight's gradient up themselves">;

def MarkQuantized : Baton_Pass<"mark-quantized", "Declares the frozen weights of hidden linear layers and experts as quantized"> {
  let options = [Option<"format", "format", "std::string", [{"nf4"}], "nf4 or int8">];
}

def PackWeights : Baton_Pass<"pack-weights", "Makes the matmuls by quantized weights take their packed form">;

def MarkChains : Baton_Pass<"mark-chains", "Marks the chains that will be fused, for the planner to price">;

def SplitAt : Baton_Pass<"split-at", "Marks a cut before each module, or after PATH:end"> {
  let options = [ListOption<"paths", "paths", "std::string", "Module paths">];
}

def MarkRecomputation : Baton_Pass<"mark-recomputation", "Marks what the backward phase computes again"> {
  let options = [Option<"share", "share", "double", "1.0", "The share of the avoidable bytes to free">];
}

def PlanStages : Baton_Pass<"plan", "Chooses the cuts, the recomputation and the schedule"> {
  let options = [
    Option<"stages", "stages", "unsigned", "0", "Stages of the pipeline; by default one more than the cuts">,
    Option<"microbatches", "microbatches", "unsigned", "0", "Micro-batches of each replica">,
    Option<"schedule", "schedule", "std::string", [{"auto"}], "The schedule's name">,
    ListOption<"replicas", "replicas", "int", "Copies of every stage, or of each">,
    Option<"memory", "memory", "int64_t", "0", "The bytes that one rank may use">,
  ];
}

def Outline : Baton_Pass<"outline", "Makes each chunk's forward, backward and weight function">;

def ShareStatistics : Baton_Pass<"share-statistics", "Makes batch norm use the samples of all replicas">;

def ShardWeights : Baton_Pass<"shard-weights", "Puts weights into units, and gathers and scatters those in the chunks"> {
  let options = [Option<"values", "values", "bool", "true", "Shard the values too, as --shard full does">];
}

def Distribute : Baton_Pass<"distribute", "Makes each rank's calls, messages and reductions"> {
  let options = [
    ListOption<"replicas", "replicas", "int", "Copies of every stage, or of each">,
    Option<"devices_per_node", "devices-per-node", "unsigned", "0", "Keeps the heaviest traffic within a node">,
  ];
}

def FuseChains : Baton_Pass<"fuse-chains", "Puts each chain that becomes a generated kernel into a fusion">;

#endif  // BATON_PASSES_TD
