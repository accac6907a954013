#include "runtime/program/artifact/artifact.h"

#include <fmt/format.h>
#include <torch/version.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <stdexcept>
#include <vector>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"
#include "runtime/base/file/input_file.h"
#include "runtime/program/artifact/malformed.h"
#include "runtime/program/artifact/records.h"
#include "runtime/program/artifact/validate.h"
#include "runtime/program/artifact/version1/reader.h"
#include "runtime/program/artifact/version2/accumulations.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::array<char, 8> kMagic = {'B', 'A', 'T', 'O', 'N', '\r', '\n', '\x1a'};
constexpr std::uint64_t kVersion = 3;
constexpr std::uint64_t kAlignment = 64;
constexpr std::uint64_t kVerifiedAtOnce = 1 << 18;
constexpr const char* kCompileAgain = "copy the file again, or make it anew with `baton compile`";

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint64_t version = kVersion;
  std::uint64_t file_size = 0;
  Section manifest;
  std::uint64_t checksum = 0;

  std::uint64_t checksum_of_fields() const { return XXH3_64bits(this, offsetof(Header, checksum)); }
};

Section append_section(AtomicFile& file, std::string_view bytes) {
  file.append(std::string((kAlignment - (file.size() % kAlignment)) % kAlignment, '\0'));
  const Section section{file.size(), bytes.size(), XXH3_64bits(bytes.data(), bytes.size())};
  file.append(bytes);
  return section;
}

Section append_weight(AtomicFile& file, const Weight& weight, const at::Tensor& contents) {
  if (!contents.defined() || contents.scalar_type() != to_torch(weight.type.dtype) ||
      contents.sizes() != at::IntArrayRef(weight.type.sizes(0))) {
    throw std::logic_error(
        fmt::format("the contents of '{}' are no {}", weight.name, to_string(weight.type)));
  }
  const at::Tensor plain = contents.detach().cpu().resolve_conj().resolve_neg().contiguous();
  return append_section(file, {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
}

}  // namespace

bool is_artifact(const std::filesystem::path& path) {
  const InputFile file(path, "check the path");
  std::array<char, kMagic.size()> start{};
  if (file.contains(0, start.size())) file.read(0, start);
  return start == kMagic;
}

void write_artifact(const std::filesystem::path& path, const Program& program,
                    const std::map<std::string, std::string>& texts,
                    const std::function<at::Tensor(const Weight&)>& contents) {
  validate(program);
  AtomicFile file(path);
  file.append(std::string(sizeof(Header), '\0'));
  Contents manifest{.torch_version = TORCH_VERSION, .program = append_section(file, encode_program(program))};
  for (const auto& [name, text] : texts) manifest.texts.push_back({name, append_section(file, text)});
  for (const Weight& weight : program.weights) {
    manifest.weights.push_back(weight.is_meta ? append_section(file, "")
                                              : append_weight(file, weight, contents(weight)));
  }
  Header header{.manifest = append_section(file, encode_contents(manifest))};
  header.file_size = file.size();
  header.checksum = header.checksum_of_fields();
  file.write_at(0, {reinterpret_cast<const char*>(&header), sizeof(header)});
  file.commit_unsynced();
}

struct Artifact::State {
  State(const std::filesystem::path& path, std::string shown_name)
      : name(std::move(shown_name)), file(path, "pass the file that `baton compile` wrote") {
    const Header header = read_header();
    try {
      const bool first = header.version == 1;
      manifest = (first ? version1::decode_contents : decode_contents)(read(header.manifest, "the manifest"));
      program = (first ? version1::decode_program : decode_program)(read(manifest.program, "the program"));
      if (header.version <= 2) version2::mark_fused_accumulations(program);
    } catch (const Malformed& error) {
      refuse(error.what());
    }
    const auto fits = [&](const Section& section, const Weight& weight) {
      return file.contains(section.offset, section.size) &&
             std::cmp_equal(section.size, weight.is_meta ? 0 : weight.type.bytes(0));
    };
    if (!std::ranges::equal(manifest.weights, program.weights, fits))
      refuse("the weights do not fit the program");
    mapping = file.map();
  }

  [[noreturn]] void refuse(const std::string& fault) const {
    throw UserError(fmt::format("{} is damaged: {}", name, fault), kCompileAgain);
  }

  Header read_header() const {
    Header header{.magic = {}};
    file.read(0, {reinterpret_cast<char*>(&header), std::min<std::size_t>(sizeof(header), file.size())});
    if (header.magic != kMagic) {
      throw UserError(fmt::format("{} is not a compiled Baton model", name),
                      "compile the model first with `baton compile`, or use `baton train`");
    }
    if (file.size() < sizeof(header)) refuse("it ends within its header");
    if (header.checksum != header.checksum_of_fields()) refuse("the checksum of the header is wrong");
    if (header.version < 1 || header.version > kVersion) {
      throw UserError(fmt::format("{} has format version {}, but this Baton reads up to version {}", name,
                                  header.version, kVersion),
                      "run it with the Baton that compiled it, or compile the model again with this one");
    }
    if (header.file_size != file.size()) {
      refuse(fmt::format("it has {} bytes, but was written with {}", file.size(), header.file_size));
    }
    return header;
  }

  void check_bounds(const Section& section, const std::string& what) const {
    if (!file.contains(section.offset, section.size)) refuse(what + " lies outside the file");
  }

  void check_sum(const Section& section, std::uint64_t checksum, const std::string& what) const {
    if (checksum != section.checksum) refuse(fmt::format("the checksum of {} is wrong", what));
  }

  std::string read(const Section& section, const std::string& what) const {
    check_bounds(section, what);
    std::string bytes(section.size, '\0');
    file.read(section.offset, bytes);
    check_sum(section, XXH3_64bits(bytes.data(), bytes.size()), what);
    return bytes;
  }

  void verify(const Section& section, const std::string& what) const {
    check_bounds(section, what);
    const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
    XXH3_64bits_reset(hash.get());
    std::string piece;
    for (std::uint64_t done = 0; done < section.size; done += piece.size()) {
      piece.resize(std::min(kVerifiedAtOnce, section.size - done));
      file.read(section.offset + done, piece);
      XXH3_64bits_update(hash.get(), piece.data(), piece.size());
    }
    check_sum(section, XXH3_64bits_digest(hash.get()), what);
  }

  std::string name;
  InputFile file;
  Contents manifest;
  std::shared_ptr<const char> mapping;
  Program program;
};

Artifact::Artifact(const std::filesystem::path& path, const std::string& name)
    : state_(std::make_shared<State>(path, name)) {}

std::uint64_t Artifact::fingerprint() const {
  std::vector<std::uint64_t> checksums = {state_->manifest.program.checksum};
  for (const Section& weight : state_->manifest.weights) checksums.push_back(weight.checksum);
  return XXH3_64bits(checksums.data(), std::span(checksums).size_bytes());
}

const Program& Artifact::program() const { return state_->program; }

const std::string& Artifact::torch_version() const { return state_->manifest.torch_version; }

std::optional<std::string> Artifact::text(const std::string& name) const {
  const auto found = std::ranges::find(state_->manifest.texts, name, &NamedSection::name);
  if (found == state_->manifest.texts.end()) return std::nullopt;
  return state_->read(found->section, fmt::format("the text '{}'", name));
}

MappedTensor Artifact::weight(int index) const {
  const TensorType& type = program().weights.at(index).type;
  return {.start = {state_->mapping, state_->mapping.get() + state_->manifest.weights[index].offset},
          .dtype = to_torch(type.dtype),
          .sizes = type.sizes(0)};
}

void Artifact::verify() const {
  for (const NamedSection& text : state_->manifest.texts) {
    state_->verify(text.section, fmt::format("the text '{}'", text.name));
  }
  for (std::size_t index = 0; index < program().weights.size(); ++index) {
    state_->verify(state_->manifest.weights[index],
                   fmt::format("the weight '{}'", program().weights[index].name));
  }
}

}  // namespace baton
