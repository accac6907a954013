#pragma once

#include "runtime/app/job/job.h"
#include "runtime/app/training/batch_source.h"

// Batches of the files that a job has opened. The job must outlive them.

namespace baton {

std::unique_ptr<BatchSource> stored_training_batches(const Job& job, std::int64_t after_step);
std::unique_ptr<BatchSource> stored_validation_batches(const Job& job);

}  // namespace baton
