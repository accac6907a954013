#include "compiler/emit/listing.h"

#include <filesystem>
#include <fstream>
#include <map>

#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"

namespace baton {
namespace {

class Sources {
 public:
  std::string comment_on(mlir::Operation* op) {
    const Place place = ir::place_of(op->getLoc());
    const std::vector<std::string>& lines = lines_of(place.file);
    std::string comment = ir::describe(place);
    if (place.line >= 1 && place.line <= std::ssize(lines))
      comment += "  " + llvm::StringRef(lines[place.line - 1]).trim().str();
    std::ranges::replace_if(comment, [](unsigned char letter) { return letter < ' '; }, ' ');
    return comment;
  }

 private:
  const std::vector<std::string>& lines_of(const std::string& file) {
    const auto [entry, is_new] = files_.try_emplace(file);
    std::error_code ignored;
    // The model file chooses the path, so nothing but Python source is read.
    if (is_new && file.ends_with(".py") && std::filesystem::is_regular_file(file, ignored)) {
      std::ifstream stream(file);
      for (std::string line; std::getline(stream, line);) entry->second.push_back(line);
    }
    return entry->second;
  }

  std::map<std::string, std::vector<std::string>> files_;
};

std::string listing_of(mlir::func::FuncOp function, Sources& sources) {
  constexpr int kMostElementsShown = 16;
  std::string plain;
  llvm::raw_string_ostream stream(plain);
  function.print(stream, mlir::OpPrintingFlags().useLocalScope().assumeVerified().elideLargeElementsAttrs(
                             kMostElementsShown));
  // The signature, each operation and the end of each fusion take one line.
  llvm::StringRef rest = plain;
  std::string text;
  const auto add_line = [&](const std::string& comment = "") {
    llvm::StringRef line;
    std::tie(line, rest) = rest.split('\n');
    if (!comment.empty()) text += std::string(line.find_first_not_of(' '), ' ') + "// " + comment + "\n";
    text += line.str() + "\n";
  };
  add_line();
  std::string shown;
  function.front().walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation* op) {
    const std::string source = op->hasTrait<mlir::OpTrait::IsTerminator>() ? shown : sources.comment_on(op);
    add_line(source == std::exchange(shown, source) ? "" : source);
    if (mlir::isa<ir::YieldOp>(op)) add_line();
  });
  return text + "}\n";
}

}  // namespace

std::vector<std::string> chunk_listings(mlir::ModuleOp module, int chunks) {
  Sources sources;
  std::vector<std::string> listings(chunks);
  for (const mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    listings.at(ir::integer_attribute(function, ir::kChunk).value_or(0)) += listing_of(function, sources);
  }
  return listings;
}

}  // namespace baton
