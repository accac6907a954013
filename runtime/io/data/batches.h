#pragma once

#include "runtime/io/data/dataset.h"
#include "runtime/program/program.h"

// Samples of any length, as the rectangles that a program takes.

namespace baton {

/// The sizes of the longest sample that the program and `--max-length` allow.
std::vector<std::int64_t> room_for_a_sample(const Dataset& data, const Input& input);

/// By `--pad`, or else as the input says.
std::optional<double> padding_of(const DataOptions& options, const Input& input);

/// Such as `line 3 of samples.jsonl has a length of 5 in 'x'`.
std::string describe_length(const Dataset& data, const Input& input, std::int64_t sample, std::int64_t size);

/// What these samples are padded to, by the numbers of the inputs' lengths.
std::vector<std::int64_t> padded_lengths(const Dataset& data, const std::vector<Input>& inputs,
                                         IndexSpan samples);
/// The same. Throws a UserError if that is less than the model takes.
std::vector<std::int64_t> batch_lengths(const Dataset& data, const std::vector<Input>& inputs,
                                        IndexSpan samples);

/// In the input's type, with each sample cut or padded to `lengths`.
at::Tensor gather_input(const Dataset& data, const Input& input, IndexSpan samples, IndexSpan lengths,
                        std::optional<std::uint64_t> seed = std::nullopt);

/// Nothing unless the tokens come in samples of their own lengths.
std::optional<std::int64_t> count_tokens(const Dataset& data, const std::vector<Input>& inputs,
                                         IndexSpan samples);

}  // namespace baton
