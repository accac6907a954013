#include "driver/cli/command_line.h"

#include <fmt/format.h>

#include <set>

#include "driver/cli/compile_flags.h"
#include "driver/cli/completion.h"
#include "driver/commands.h"
#include "driver/inspect/inspect.h"
#include "driver/inspect/report.h"
#include "driver/sample.h"
#include "runtime/app/cli/parsing.h"
#include "runtime/app/cli/run_flags.h"
#include "runtime/app/cli/values.h"
#include "runtime/app/job/recall.h"
#include "runtime/app/launch/run.h"
#include "runtime/base/error/user_error.h"
#include "runtime/io/checkpoint/export.h"
#include "runtime/io/weights/merge_adapters.h"
#include "runtime/io/weights/model_folder.h"
#include "runtime/program/artifact/artifact.h"

namespace baton {
namespace {

constexpr const char* kKeepsQuantized =
    "The weights that the run will be given, so that quantized ones stay so";

/// As a POSIX shell reads it back.
std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_./,:=+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return "'" + CLI::detail::find_and_replace(word, "'", "'\\''") + "'";
}

/// What `plan` was given, also through a file, but for what a layout settles.
std::string compile_command(const CLI::App& plan) {
  static const std::set<std::string> kLeftOut = {"--devices",
                                                 "--stages",
                                                 "--replicas",
                                                 "--tensor-parallel",
                                                 "--expert-parallel",
                                                 "--context-parallel",
                                                 "--sequence-chunks",
                                                 "--shard",
                                                 "--microbatches",
                                                 "--schedule",
                                                 "--config",
                                                 "--json",
                                                 "--html"};
  std::string command = "baton compile";
  for (const CLI::Option* option : plan.get_options()) {
    if (option->count() == 0 || kLeftOut.contains(option->get_name())) continue;
    for (const std::string& value : option->results()) {
      if (option->get_expected_min() == 0) {
        if (value != "false") command += " " + option->get_name();
      } else if (option->get_positional()) {
        command += " " + shell_word(value.starts_with('-') ? "./" + value : value);
      } else {
        command +=
            fmt::format(" {}{}{}", option->get_name(), value.starts_with('-') ? "=" : " ", shell_word(value));
      }
    }
  }
  return command;
}

class CommandLine {
 public:
  CommandLine()
      : app_("Baton cuts a PyTorch model into pipeline stages and trains it across processes.", "baton") {
    app_.require_subcommand(0, 1);
    app_.footer("Example: baton train model.pt --data train.safetensors --stages 2 --epochs 5 --out run");
    add_train();
    add_compile();
    add_run();
    add_inspect();
    add_check();
    add_plan();
    add_profile();
    add_eval();
    add_sample();
    add_report();
    add_export();
    add_completion();
    add_command("schema", "", "", [this] {
      fmt::print("{}\n", flag_schema(app_));
      return 0;
    }).group("");
  }

  int run(int count, const char* const* arguments) {
    if (const std::optional<int> status = parse_command_line(app_, count, arguments)) return *status;
    if (app_.get_subcommands().empty()) throw UserError("no command was given", "see `baton --help`");
    if (app_.got_subcommand("eval")) run_.eval = true;
    compile_.predicts |= !run_.predictions.empty();
    compile_.forward_only = run_.eval || compile_.predicts;
    if (weights_) run_.init_from.push_back(*weights_);
    recall_training(run_);
    plan_for_run(compile_, run_);
    compile_.config = compile_config_text(*app_.get_subcommands().front());
    return actions_.at(app_.get_subcommands().front())();
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& purpose, const std::string& example,
                        std::function<int()> action) {
    CLI::App* command =
        app_.add_subcommand(name, purpose)->footer(fmt::format("Example: baton {} {}", name, example));
    actions_[command] = std::move(action);
    return *command;
  }

  /// A command that compiles a model without training it.
  CLI::App& add_planning_command(const std::string& name, const std::string& purpose,
                                 const std::string& example, std::function<int()> action) {
    CLI::App& command = add_command(name, purpose, example, std::move(action));
    add_compile_flags(command, compile_);
    add_planning_flags(command, compile_, run_);
    add_config_flag(command);
    return command;
  }

  void add_init_from(CLI::App& command, const std::string& help) {
    command.add_option("--init-from", run_.init_from, help + "; may be repeated")
        ->allow_extra_args(false)
        ->type_name("PATH");
  }

  void add_train() {
    CLI::App& command =
        add_command("train", "Compiles a model and trains it",
                    "model.pt --data train.safetensors --stages 2 --epochs 5 --out run", [this] {
                      if (!only_checks_flags_ && only_compiles_to_.empty())
                        return train(compile_, run_, output_);
                      only_checks_flags_ ? check_training_flags(compile_, run_)
                                         : compile_for_run(compile_, only_compiles_to_);
                      return 0;
                    });
    // For the Python package, before it spends time on an export.
    command.add_flag("--only-check-flags", only_checks_flags_)->group("");
    command.add_option("--only-compile-to", only_compiles_to_)->group("");
    command.add_option("-o,--output", output_, "Keeps the artifact, for `inspect` or another run")
        ->type_name("FILE");
    add_compile_flags(command, compile_);
    add_run_flags(command, run_);
    add_config_flag(command);
  }

  void add_compile() {
    CLI::App& command =
        add_planning_command("compile", "Cuts a model into stages and writes an artifact",
                             "model.pt --data train.safetensors --stages 4 -o model.baton", [this] {
                               if (phase_.empty()) {
                                 compile(compile_, output_.value_or("model.baton"));
                               } else {
                                 print_phase(compile_, phase_);
                               }
                               return 0;
                             });
    add_init_from(command, kKeepsQuantized);
    CLI::Option* output = command.add_option("-o,--output", output_, "The artifact")
                              ->type_name("FILE")
                              ->default_str("model.baton");
    command.add_option("--compile-to", phase_, "Prints the IR after this phase instead")
        ->check(CLI::IsMember(std::vector<std::string>(kCompilerPhases.begin(), kCompilerPhases.end())))
        ->type_name("")
        ->excludes(output);
  }

  void add_run() {
    CLI::App& command = add_command("run", "Trains a compiled model",
                                    "model.baton --data train.safetensors --epochs 5 --out run",
                                    [this] { return baton::run(inspect_.artifact, run_); });
    command.add_option("artifact", inspect_.artifact, "What `baton compile` wrote")
        ->required()
        ->type_name("FILE");
    add_run_flags(command, run_);
    add_config_flag(command);
  }

  void add_inspect() {
    CLI::App& command = add_command("inspect", "Shows a compiled model's plan, or one other view of it",
                                    "model.baton --chart", [this] {
                                      inspect(inspect_);
                                      return 0;
                                    });
    command.add_option("artifact", inspect_.artifact, "What `baton compile` wrote")
        ->required()
        ->type_name("FILE");
    const std::vector<CLI::Option*> views = {
        command.add_flag("--modules", inspect_.modules, "The modules that --split-at can name"),
        command.add_option("--chunk", inspect_.chunk, "A chunk's forward and backward IR")
            ->transform(whole_number()),
        command.add_option("--rank", inspect_.rank, "A rank's calls and messages")->transform(whole_number()),
        command.add_flag("--chart", inspect_.chart, "The schedule as a text chart"),
        command.add_flag("--weights", inspect_.weights, "Each weight's type, role and stages"),
        command.add_flag("--memory", inspect_.memory, "What takes each rank's memory"),
        command.add_flag("--kernels", inspect_.kernels,
                         "What was fused, the IR of the generated kernels, and on GPUs all launches"),
        command.add_flag("--ptx", inspect_.ptx, "The generated kernels for GPUs"),
        command.add_flag("--update", inspect_.update, "The update functions of an optimizer from Python"),
        command.add_flag("--json", inspect_.json, "The plan as JSON"),
        command.add_option("--html", inspect_.html, "Writes all of it as one page that needs no network")
            ->type_name("FILE")};
    command.add_option("--trace", inspect_.trace, "Shows a trace of `baton run` beside the plan")
        ->type_name("FILE")
        ->needs(views.back());
    command.callback([views] {
      if (std::ranges::count_if(views, [](const CLI::Option* view) { return view->count() > 0; }) <= 1)
        return;
      throw CLI::ValidationError("inspect shows one view at a time");
    });
  }

  void add_check() {
    CLI::App& command = add_planning_command(
        "check", "Compares a layout's gradients with those of the uncut model",
        "model.pt --data train.safetensors --stages 4", [this] { return check(compile_, run_); });
    command.add_option("--seed", run_.seed, "Decides the random numbers")
        ->transform(whole_number())
        ->capture_default_str();
    add_init_from(command, "Checks with these weights instead of the model's own");
  }

  void add_plan() {
    CLI::App& command = add_planning_command(
        "plan", "Simulates the best layouts and every schedule for a model, without a run",
        "model.pt --input 'x=f32[n,3,224,224]' --input 'y=i64[n]' --device cuda --devices 64 --memory 72GiB",
        [this] {
          print_plans(compile_,
                      {inspect_.json, inspect_.html, compile_command(*app_.get_subcommands().front())});
          return 0;
        });
    add_init_from(command, kKeepsQuantized);
    command.add_flag("--json", inspect_.json, "Prints JSON instead of tables");
    command.add_option("--html", inspect_.html, "Also writes a page that draws the ranks on their nodes")
        ->type_name("FILE");
  }

  void add_profile() {
    constexpr int kMostThreads = 4096;
    CLI::App& command =
        add_planning_command("profile", "Times a model's operations, for `compile --costs`",
                             "model.pt --data train.safetensors --stages 2 -o costs.json", [this] {
                               profile(compile_, run_.threads, output_.value_or("costs.json"));
                               return 0;
                             });
    command.add_option("-o,--output", output_, "The cost table")
        ->type_name("FILE")
        ->default_str("costs.json");
    command
        .add_option("--threads", run_.threads,
                    "Threads of one rank; by default its share of this machine's cores")
        ->transform(whole_number())
        ->check(CLI::Range(1, kMostThreads).description(""));
  }

  void add_eval() {
    CLI::App& command =
        add_command("eval", "Runs an artifact or a model forwards over all samples, with dropout off",
                    "model.baton --data test.safetensors --weights run/best.safetensors", [this] {
                      return is_artifact(compile_.model) ? baton::run(compile_.model, run_)
                                                         : train(compile_, run_, std::nullopt);
                    });
    command.add_option("--weights", weights_, "What training wrote; by default the model's own weights")
        ->type_name("PATH");
    add_init_from(command, "The base, where --weights has only the trained weights");
    command
        .add_option("--predictions", run_.predictions,
                    "Writes the model's outputs for all samples as safetensors")
        ->type_name("FILE");
    add_compile_flags(command, compile_);
    add_run_flags(command, run_, {"Data", "Machines", "Set by the Python package"});
    add_config_flag(command);
  }

  void add_sample() {
    CLI::App& command = add_command("sample", "Writes the first samples of the data as the model gets them",
                                    "--data photos --resize 224 -o sample.safetensors", [this] {
                                      write_sample(run_.data, run_.reading, samples_, *output_);
                                      return 0;
                                    });
    command.add_option("-o,--output", output_, "The samples")->required()->type_name("FILE");
    command.add_option("--rows", samples_, "How many")
        ->transform(whole_number())
        ->check(CLI::PositiveNumber.description(""))
        ->capture_default_str();
    add_init_from(command, "Takes the classes and a table's columns from these weights");
    command.add_flag("--resume", run_.resume, "Takes them from the newest checkpoint in --out");
    command.add_option("--out", run_.out, "The run that --resume means")
        ->type_name("DIR")
        ->capture_default_str();
    add_run_flags(command, run_, {"Data"});
    add_config_flag(command);
  }

  void add_report() {
    CLI::App& command =
        add_command("report", "Writes one page that compares runs", "run1 run2 -o report.html", [this] {
          write_report(folders_, output_.value_or("report.html"));
          return 0;
        });
    command.add_option("runs", folders_, "The runs' --out folders")->required()->type_name("DIR");
    command.add_option("-o,--output", output_, "The page")->type_name("FILE")->default_str("report.html");
  }

  void add_completion() {
    add_command("completion", "Prints a script that makes a shell complete commands and flags",
                "bash >> ~/.bashrc",
                [this] {
                  fmt::print("{}", completion_script(app_, shell_));
                  return 0;
                })
        .add_option("shell", shell_, "The shell")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}))
        ->type_name("");
  }

  void add_export() {
    CLI::App& command = add_command(
        "export", "Writes a checkpoint's weights as one safetensors file, or as a model folder",
        "run -o weights.safetensors", [this] {
          if (merges_) {
            run_.init_from.empty() ? check_replaceable(*output_)
                                   : merge_adapters(run_.out, run_.init_from, *output_);
            return 0;
          }
          const std::int64_t step = exports_state_ ? export_state(run_.out, *output_)
                                                   : export_checkpoint(run_.out, *output_, run_.init_from);
          fmt::print("wrote the weights of step {} to {}\n", step, output_->string());
          return 0;
        });
    command.add_option("from", run_.out, "A checkpoint, or a run's --out for its newest")
        ->required()
        ->type_name("DIR");
    command.add_option("-o,--output", output_, "The weights")->required()->type_name("PATH");
    command.add_flag("--state", exports_state_)->group("");
    command.add_flag("--merge", merges_)->group("");
    add_init_from(command,
                  "The run's base, which fills in frozen weights; a model folder makes the output one");
  }

  CLI::App app_;
  std::map<const CLI::App*, std::function<int()>> actions_;
  CompileOptions compile_;
  RunOptions run_;
  InspectOptions inspect_;
  std::optional<std::filesystem::path> output_;
  std::optional<std::string> weights_;
  std::string phase_;
  bool only_checks_flags_ = false;
  std::filesystem::path only_compiles_to_;
  bool exports_state_ = false;
  bool merges_ = false;
  std::vector<std::filesystem::path> folders_;
  std::string shell_;
  std::int64_t samples_ = 4;
};

}  // namespace

int carry_out_command_line(int count, const char* const* arguments) {
  return CommandLine().run(count, arguments);
}

int run_command_line(int count, const char* const* arguments) {
  return exit_status_of([&] { return carry_out_command_line(count, arguments); });
}

}  // namespace baton
