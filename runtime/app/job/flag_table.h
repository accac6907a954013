#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/app/job/run_options.h"

namespace baton {

struct Flag {
  const char* name;
  const char* value;
  const char* help;
  /// Whether the ranks of one run may differ in it.
  bool of_one_host = false;
};

/// Calls `visit(group, flag, field)` for each flag of `baton run`. This one list serves the parser, the
/// command lines of the ranks, and their comparison at the start.
void visit_flags(auto& options, const auto& visit) {
  const char* group = "Data";
  const auto flag = [&](auto& field, const Flag& described) { visit(group, described, field); };
  flag(options.data,
       {"--data", "PATH", "A file or folder of arrays, records, tokens, tables or images; see docs/data.md",
        true});
  flag(options.reading.bind,
       {"--bind", "INPUT=ARRAY", "Feeds an input from an array of another name; may be repeated"});
  flag(options.reading.allow_rounding,
       {"--allow-rounding", "", "Converts floats to the model's type even if that rounds them"});
  flag(options.reading.label_columns,
       {"--label-column", "TITLE", "The column of a CSV file that holds the labels; may be repeated"});
  flag(options.reading.feature_columns,
       {"--feature-column", "TITLE",
        "A column that is a feature, although titled like a label or an id; may be repeated"});
  flag(options.reading.ignored_columns,
       {"--ignore-column", "TITLE", "A column that is neither a feature nor a label; may be repeated"});
  flag(options.reading.classes_as_text,
       {"--classes-as-text", "", "Numbers the class folder 10 before 2, as torchvision's ImageFolder does",
        true});
  flag(options.reading.classes_by_value,
       {"--classes-by-value", "", "Says that weights which list no classes were trained with 2 before 10"});
  flag(options.reading.encoding,
       {"--encoding", "NAME", "Of a text file that is not UTF-8 and has no byte-order mark, such as cp1252"});
  flag(options.reading.seq_len,
       {"--seq-len", "N", "Cuts flat tokens into windows x, with the next tokens as target"});
  flag(options.reading.token_type, {"--token-type", "TYPE", "Of a raw token file: u8, u16, u32, i32 or i64"});
  flag(options.reading.pad,
       {"--pad", "ARRAY=VALUE",
        "What short samples are filled with; by default labels are ignored, and all else is 0"});
  flag(options.reading.max_length,
       {"--max-length", "N", "The longest sample to make room for; by default the longest of the data"});
  flag(options.reading.truncate, {"--truncate", "", "Cuts longer samples, instead of refusing them"});
  flag(options.reading.resize, {"--resize", "H,W", "Resizes the images; one number makes them square"});
  flag(options.reading.grey, {"--grey", "", "Gives image files one channel instead of three"});
  flag(options.reading.normalize,
       {"--normalize", "MEAN,STD", "Normalizes the images; or each channel's mean, then each deviation"});
  flag(options.reading.random_crop,
       {"--random-crop", "PAD", "In training, pads the images and crops them back at a random place"});
  flag(options.reading.random_resized_crop,
       {"--random-resized-crop", "SHARE",
        "In training, takes a random part of each image with at least this share of its area"});
  flag(options.reading.random_flip, {"--random-flip", "", "In training, mirrors half of the images"});

  group = "Results";
  flag(options.out, {"--out", "DIR", "Where the results go", true});
  flag(options.overwrite, {"--overwrite", "", "Replace an earlier run in --out", true});
  flag(options.quiet, {"--quiet", "", "Show no progress", true});
  flag(options.trace, {"--trace", "FILE", "Write a Perfetto trace of the first steps of all ranks"});
  flag(options.log_every, {"--log-every", "N", "The steps between two entries for TensorBoard"});

  group = "Training";
  flag(options.optimizer,
       {"--optimizer", "NAME",
        "sgd, adam, adamw, muon or adafactor, as in torch.optim; by default the artifact's, or sgd"});
  flag(options.learning_rate,
       {"--lr", "X", "The learning rate; by default 0.01 for adafactor, and else 0.001"});
  flag(options.warmup, {"--warmup", "N", "The steps in which the learning rate rises to --lr"});
  flag(options.lr_schedule,
       {"--lr-schedule", "NAME", "How it falls afterwards: constant, linear, cosine or step"});
  flag(options.decay_every,
       {"--decay-every", "N", "The steps between two drops of the step schedule; by default an epoch's"});
  flag(options.decay_factor, {"--decay-factor", "X", "What each such drop multiplies the rate by"});
  flag(options.momentum, {"--momentum", "X", "By default 0 for sgd, and 0.95 for muon"});
  flag(options.weight_decay,
       {"--weight-decay", "X", "By default 0.01 for adamw, 0.1 for muon's matrices, and else 0"});
  flag(options.no_decay, {"--no-decay", "PATTERN",
                          "Spares the parameters or modules that match from weight decay; may be repeated"});
  flag(options.groups,
       {"--group", "PATTERN:KEY=VALUE,...",
        "Sets lr and weight-decay for the parameters or modules that match; may be repeated"});
  flag(options.betas, {"--betas", "B1,B2", "Adam's decay rates; by default 0.9,0.999"});
  flag(options.eps, {"--eps", "X", "Adam's epsilon; by default 1e-8"});
  flag(options.clip_norm,
       {"--clip-norm", "X", "Clip the norm of the whole model's gradients; by default off"});
  flag(options.steps, {"--steps", "N", "Train until step N, through as many epochs as that takes"});
  flag(options.epochs, {"--epochs", "N", "Train for N passes over the data; by default 1"});
  flag(options.drop_last, {"--drop-last", "", "Leave out each epoch's short last batch"});
  flag(options.no_shuffle, {"--no-shuffle", "", "Take the samples in the file's order"});
  flag(options.seed, {"--seed", "N", "Decides the order of the samples and every random number"});

  group = "Validation";
  flag(options.val_data, {"--val-data", "PATH", "Validate on this data, and keep the best weights", true});
  flag(options.val_split, {"--val-split", "SHARE", "Validate on this share of --data instead, such as 0.1"});
  flag(options.val_every, {"--val-every", "N", "The steps between two validations; by default an epoch's"});
  flag(options.patience,
       {"--patience", "N", "Stop after N validations without a better loss; by default never"});
  flag(options.eval, {"--eval", "", "Only evaluate on --data, as `baton eval` does"});
  flag(options.predictions,
       {"--predictions", "FILE", "In evaluation, write the model's outputs as safetensors"});

  group = "Checkpoints";
  flag(options.save_every, {"--save-every", "N", "Save a checkpoint every N steps and at the end"});
  flag(options.save_minutes,
       {"--save-minutes", "X", "Without --save-every, the minutes between two checkpoints; 0 saves none"});
  flag(options.keep, {"--keep", "N", "How many checkpoints to keep"});
  flag(options.resume,
       {"--resume", "", "Go on from the newest whole checkpoint in --out, or start if there is none"});
  flag(options.init_from, {"--init-from", "PATH",
                           "Start from the weights in this safetensors file, index or folder; may be "
                           "repeated, and a later one wins",
                           true});
  flag(options.only_trained,
       {"--only-trained", "", "Keep only the tensors that training changes in checkpoints and results"});
  flag(options.max_restarts,
       {"--max-restarts", "N", "Go on from the last checkpoint up to N times after a failure"});

  group = "Machines";
  flag(options.nodes, {"--nodes", "N", "The number of hosts that share the ranks"});
  flag(options.node_rank, {"--node-rank", "N", "Which of the hosts this is, from 0", true});
  flag(options.rendezvous,
       {"--rendezvous", "HOST:PORT", "Where the ranks meet: an address of the first host", true});
  flag(options.timeout, {"--timeout", "SECONDS", "How long a rank may be absent or silent", true});
  flag(options.transport, {"--transport", "NAME", "shm or gloo, between the ranks of one host"});
  flag(options.threads, {"--threads", "N", "Threads of each rank; by default its share of the cores", true});
  flag(options.no_codegen, {"--no-codegen", "", "Run without the generated kernels", true});
  flag(options.cuda_graphs, {"--cuda-graphs", "", "Record a step on the GPUs, and replay it", true});
  flag(options.emulate_gpu,
       {"--emulate-gpu", "", "Run what was compiled for cuda on CPUs, slowly, to check it"});

  group = "Set by the Python package";
  flag(options.caller, {"--caller", "SOCKET", "Where the program that started the run listens", true});
  flag(options.fed_batches,
       {"--fed-batches", "N", "The caller feeds N batches an epoch, 0 if unknown, and --data is a sample"});
  flag(options.fed_validation, {"--fed-validation", "", "The caller feeds what --val-data is a sample of"});
  flag(options.validation_checksum,
       {"--validation-checksum", "TEXT", "Of the validation batches that the caller feeds", true});
  flag(options.fed_samples,
       {"--fed-samples", "N", "Of all batches that the caller feeds, for --predictions"});
  flag(options.recompiled, {"--recompiled", "", "The model is the checkpoint's, compiled again"});
  flag(options.commanded, {"--commanded", "", "The ranks take a step only when the caller says so"});
}

/// The words that parse to `options`.
std::vector<std::string> command_words(const RunOptions& options);
/// The flags that decide the result, as lines of TOML.
std::string config_text(const RunOptions& options);
std::string config_line(const std::string& flag, const std::vector<std::string>& values);

/// By name, the flags in which all ranks of a run must agree.
std::map<std::string, std::string> shared_flags(const RunOptions& options);

}  // namespace baton
