// The subcommands. Each returns the exit status, and throws InvalidArgument for a wrong call.
#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"
#include "measure/cases.h"

namespace tilewise::cli {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

struct BenchOptions {
    std::vector<measure::Case> cases;
    RunOptions run;
    double seconds = 0.5;
    bool json = false;
};

struct CompareOptions {
    std::string model;
    std::string program;  // empty for the one on PATH
    int64_t prompt = 512;
    int64_t generate = 32;
    int rounds = 3;
    int threads = 0;  // zero for llama-bench's own default
    std::vector<std::string> flags;
    bool json = false;
};

// Returns only if the program could not be started.
int run_program(std::vector<std::string> command);
int enable(const std::string& name);
int disable(const std::string& name);
int print_env(const std::string& name);
int compare(const CompareOptions& options);
int run_bench(const BenchOptions& options);
int explain(const measure::Case& shape, const RunOptions& options, int64_t batch_hint);
int tune(const std::vector<std::string>& programs);
int doctor(const std::vector<std::string>& programs);

}  // namespace tilewise::cli
