// A step makes and frees many small objects, in LibTorch too, and mimalloc is the faster at that.
#include <mimalloc-new-delete.h>

#include "runtime/app/cli/runner_command.h"

int main(int count, char** words) { return baton::runner_command(count, words); }
