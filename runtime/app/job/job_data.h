#pragma once

#include "runtime/app/job/run_options.h"
#include "runtime/io/data/dataset.h"
#include "runtime/program/artifact/artifact.h"

// Opens a job's data so that its classes and columns are those that the model knows.
namespace baton {

Dataset open_training_data(const Artifact& artifact, const RunOptions& options);
Dataset open_validation_data(const RunOptions& options, const Dataset& training);

}  // namespace baton
