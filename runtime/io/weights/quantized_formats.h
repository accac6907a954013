#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/io/weights/quantized_tensor.h"
#include "runtime/io/weights/weight_files.h"

namespace baton {

/// Those in bitsandbytes' 4 bits, FP8 in blocks or MXFP4, by the names that they would have if they were
/// plain. Throws a UserError for another quantization, and for scales that are missing or misshapen.
std::map<std::string, std::shared_ptr<const QuantizedTensor>> quantized_tensors(const WeightFiles& files);

}  // namespace baton
