#include <cstdlib>

#include "driver/cli/command_line.h"
#include "runtime/base/file/changes.h"

int main(int count, char** arguments) {
  // LibTorch then puts large tensors on huge pages, so reading a model takes far fewer page faults.
  setenv("THP_MEM_ALLOC_ENABLE", "1", /*replace=*/0);
  baton::explain_bus_errors();
  return baton::run_command_line(count, arguments);
}
