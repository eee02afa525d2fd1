#include "measure/accuracy.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "core/ops/exact_row.h"

namespace tilewise::measure {
namespace {

double relative(double squared_error, double squared_norm) {
    if (!std::isfinite(squared_error)) return INFINITY;
    return std::sqrt(squared_norm > 0 ? squared_error / squared_norm : squared_error);
}

}  // namespace

double tolerance(const Attention& op) {
    double allowed = 1e-5;
    for (const Format format : {op.q.format, op.k.format, op.v.format, op.out.format}) {
        if (format != Format::f32) allowed = std::max(allowed, format == Format::f16 ? 1e-3 : 1e-2);
    }
    return allowed;
}

Accuracy measure_accuracy(const Attention& op, int64_t max_rows) {
    const std::vector<RowIndex> rows = op.all_rows();
    // A step that shares no factor with the heads visits them all.
    int64_t step = std::max<int64_t>(ceil_div(std::ssize(rows), max_rows), 1);
    while (!rows.empty() && std::gcd(step, op.heads()) > 1) ++step;

    Accuracy accuracy;
    double total_error = 0;
    double total_norm = 0;
    std::vector<float> found(op.value_size());
    std::vector<double> expected(op.value_size());
    for (int64_t row = std::ssize(rows) - 1; row >= 0; row -= step) {
        const RowIndex index = rows[row];
        op.out.read_row(op.query_row(op.out, index), found.data());
        exact_row(op, index, expected.data());
        double error = 0;
        double norm = 0;
        for (int64_t i = 0; i < op.value_size(); ++i) {
            error += std::pow(found[i] - expected[i], 2);
            norm += expected[i] * expected[i];
        }
        accuracy.worst_row = std::max(accuracy.worst_row, relative(error, norm));
        total_error += error;
        total_norm += norm;
    }
    accuracy.overall = relative(total_error, total_norm);
    return accuracy;
}

}  // namespace tilewise::measure
