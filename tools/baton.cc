#include "compiler/cli/command_line.h"

int main(int count, char** arguments) { return baton::run_command_line(count, arguments); }
