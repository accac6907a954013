#include "passes/partition/cuts.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

constexpr const char* kListHelp = "`baton inspect MODEL.baton --modules` lists the modules that can be cut";

bool is_within(llvm::StringRef path, llvm::StringRef ancestor) {
  return path.consume_front(ancestor) && (path.empty() || path.front() == '.');
}

/// `a`, `a.b` and `a.b.c` for `a.b.c`.
std::vector<std::string> lineage(const std::string& path) {
  std::vector<std::string> paths;
  for (std::size_t end = 1; end <= path.size(); ++end) {
    if (end == path.size() || path[end] == '.') paths.push_back(path.substr(0, end));
  }
  return paths;
}

std::string module_of(mlir::Operation* op) { return ir::place_of(op->getLoc()).module; }

[[noreturn]] void refuse_unknown(const std::string& path, const Blocks& blocks,
                                 std::vector<std::string> modules) {
  if (llvm::is_contained(modules, path)) {
    throw UserError(fmt::format("cannot cut at '{}': it computes nothing that the loss needs", path),
                    fmt::format("name a module beside it; {}", kListHelp));
  }
  llvm::append_range(modules, cuttable_modules(blocks));
  const std::string problem = fmt::format("--split-at names '{}', but the model has no such module", path);
  if (modules.empty())
    throw UserError(problem, "the file names no modules; pass --stages to have the cuts placed");
  throw UserError(problem, fmt::format("did you mean '{}'? {}", nearest_name(path, modules), kListHelp));
}

/// The first block after the cut that `name` asks for.
int block_after(const std::string& name, const Blocks& blocks, const std::vector<std::string>& modules) {
  llvm::StringRef path = name;
  const bool after = path.consume_back(":end");
  std::vector<int> anchored;
  std::vector<int> floating;
  int next = 0;
  for (mlir::Operation& op : blocks.body()) {
    if (ir::phase_of(&op) != Phase::forward) continue;
    const bool is_anchor = next < blocks.count() && blocks.anchor(next) == &op;
    if (!path.empty() && is_within(module_of(&op), path)) (is_anchor ? anchored : floating).push_back(next);
    if (is_anchor) ++next;
  }
  if (!anchored.empty()) return after ? anchored.back() + 1 : anchored.front();
  if (floating.empty()) refuse_unknown(path.str(), blocks, modules);
  return after ? floating.back() : floating.front();
}

void check_place(const Blocks& blocks, int block, const std::string& where) {
  if (blocks.obstacle(block) == nullptr) return;
  auto write = mlir::dyn_cast<ir::WriteOp>(blocks.obstacle(block));
  if (ir::tile_of(blocks.obstacle(block)))
    throw UserError(fmt::format("cannot cut {}: the logits exist only in tiles there", where),
                    "cut before the head");
  if (!write)
    throw UserError(fmt::format("cannot cut {}: the tokens are with their experts there", where),
                    "cut before or after the experts");
  throw UserError(fmt::format("cannot cut {}: the buffer '{}' is read before that place and updated after it",
                              where, write.getWeight().str()),
                  "cut elsewhere, or give each side a module of its own");
}

void mark_cut(const Blocks& blocks, int block) {
  mlir::OpBuilder(blocks.anchor(block)).create<ir::CutOp>(blocks.anchor(block)->getLoc());
}

/// The outermost module that holds `block` but not `neighbour`, or else the block's own.
std::string outermost_apart(const Blocks& blocks, int block, int neighbour) {
  std::string own = module_of(blocks, block);
  const std::string other = module_of(blocks, neighbour);
  for (const std::string& path : lineage(own)) {
    if (!is_within(other, path)) return path;
  }
  return own;
}

}  // namespace

std::string module_of(const Blocks& blocks, int block) { return module_of(blocks.anchor(block)); }

void mark_named_cuts(mlir::ModuleOp module, const std::vector<std::string>& paths,
                     const std::vector<std::string>& modules) {
  if (paths.empty()) return;
  const Blocks blocks(module);
  for (const std::string& path : paths) {
    const int block = block_after(path, blocks, modules);
    if (block == 0 || block == blocks.count()) {
      throw UserError(
          fmt::format("cannot cut at '{}': no work comes {} it", path, block == 0 ? "before" : "after"),
          "--split-at PATH cuts before a module, and PATH:end after it");
    }
    check_place(blocks, block, fmt::format("at '{}'", path));
    mark_cut(blocks, block);
  }
}

std::vector<int> marked_cuts(const Blocks& blocks) {
  std::set<int> cuts;
  int next = 0;
  for (mlir::Operation& op : blocks.body()) {
    if (next == blocks.count()) break;
    if (blocks.anchor(next) == &op) ++next;
    if (!mlir::isa<ir::CutOp>(op) || next == 0) continue;
    check_place(blocks, next, "in " + ir::describe(ir::place_of(op.getLoc())));
    cuts.insert(next);
  }
  return {cuts.begin(), cuts.end()};
}

void mark_cuts(const Blocks& blocks, const std::vector<int>& cuts) {
  for (const ir::CutOp cut : llvm::make_early_inc_range(blocks.body().getOps<ir::CutOp>())) cut->erase();
  for (const int block : cuts) mark_cut(blocks, block);
}

int cut_depth(const Blocks& blocks, int block) {
  const std::vector<std::string> before = lineage(module_of(blocks, block - 1));
  const std::vector<std::string> after = lineage(module_of(blocks, block));
  const auto shared = static_cast<int>(std::ranges::mismatch(before, after).in1 - before.begin());
  if (shared < std::ssize(after)) return shared + 1;
  constexpr int kInsideAModule = 4;
  return shared + (shared < std::ssize(before) ? 2 : kInsideAModule);
}

std::vector<std::string> cuttable_modules(const Blocks& blocks) {
  std::set<std::string> seen;
  std::vector<std::string> modules;
  for (int block = 0; block < blocks.count(); ++block) {
    for (const std::string& path : lineage(module_of(blocks, block))) {
      if (seen.insert(path).second && block > 0 && !blocks.obstacle(block)) modules.push_back(path);
    }
  }
  return modules;
}

std::string describe_span(const Blocks& blocks, int first, int end) {
  int last = end - 1;
  const int start = first;
  while (first < last && module_of(blocks, first).empty()) ++first;
  while (first < last && module_of(blocks, last).empty()) --last;
  if (module_of(blocks, first).empty()) return ir::describe(blocks.anchor(start));
  const auto name = [&](int block, int inward, int outward) {
    std::string inner = outermost_apart(blocks, block, inward);
    if (outward < 0 || outward >= blocks.count()) return inner;
    std::string outer = outermost_apart(blocks, block, outward);
    return outer.size() > inner.size() ? outer : inner;
  };
  const std::string from = name(first, last, first - 1);
  const std::string to = name(last, first, last + 1);
  return from == to ? from : fmt::format("{} .. {}", from, to);
}

}  // namespace baton
