// Checks and times one case on a back end.
#pragma once

#include "backends/backend.h"
#include "measure/accuracy.h"
#include "measure/floor.h"

namespace tilewise::measure {

// Times and ratios are medians over rounds, and each ratio is taken within a round.
struct Measurement {
    Accuracy accuracy;
    bool correct = false;
    Report report;
    double seconds = 0;
    double floor_seconds = 0;
    double share_of_floor = 0;
    std::optional<double> gain;  // the time with some techniques off over the time with all on
    std::optional<double> cost;  // the time over that of the case's baseline
};

// The tests' stand-in for NVIDIA's driver.
bool is_emulated(const Backend& backend);

// That, or a software driver. Whatever prints such a device's times must warn of it.
bool is_imitated(const Backend& backend);
void warn_if_imitated(const Backend& backend);

double median(std::vector<double> values);

// Runs at least three rounds, and more until `seconds` have passed.
Measurement time_case(const Case& shape, Backend& backend, const RunOptions& options, const Floor& floor,
                      double seconds);

}  // namespace tilewise::measure
