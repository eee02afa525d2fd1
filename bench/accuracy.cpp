#include "bench/accuracy.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "core/exact_row.h"

namespace tilewise::bench {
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

Accuracy measure_accuracy(const Attention& op, int64_t most_rows) {
    // A step that shares no factor with the heads visits them all.
    int64_t step = std::max<int64_t>(ceil_div(op.rows(), most_rows), 1);
    while (op.rows() > 0 && std::gcd(step, op.heads()) > 1) ++step;

    Accuracy accuracy;
    double total_error = 0;
    double total_norm = 0;
    std::vector<double> expected(op.value_size());
    for (int64_t row = op.rows() - 1; row >= 0; row -= step) {
        const RowIndex index = op.row_index(row);
        exact_row(op, index, expected.data());
        double error = 0;
        double norm = 0;
        for (int64_t i = 0; i < op.value_size(); ++i) {
            error += std::pow(op.out.value(index.batch, index.token, index.head, i) - expected[i], 2);
            norm += expected[i] * expected[i];
        }
        accuracy.worst_row = std::max(accuracy.worst_row, relative(error, norm));
        total_error += error;
        total_norm += norm;
    }
    accuracy.overall = relative(total_error, total_norm);
    return accuracy;
}

}  // namespace tilewise::bench
