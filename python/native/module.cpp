// The C API for the package's own use: a description's fields become keywords. _native.pyi lists them.

#include <nanobind/stl/vector.h>

#include <chrono>
#include <thread>
#include <tilewise/tilewise.hpp>

#include "arrays.h"

namespace tilewise::python {
namespace {

using nb::handle;
using namespace nb::literals;

// A context for each thread, so that threads compute at once.
Context& own_context() {
    thread_local Context context;
    return context;
}

// Releases the GIL. When Python is exiting, it ends a daemon thread that asks for the GIL by unwinding its
// stack, which would abort the process here. So the thread sleeps instead, as it does from Python 3.14 on.
class Unlocked {
public:
    Unlocked() = default;
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;
    ~Unlocked() {
        try {
            PyEval_RestoreThread(state_);
        } catch (...) {
            for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
        }
    }

private:
    PyThreadState* state_ = PyEval_SaveThread();
};

template <class Description>
void call(tilewise_status (*function)(tilewise_context*, const Description*), const Description& desc,
          Arrays& arrays, const tilewise_tensor* leader, const char* role) {
    Context& context = own_context();
    arrays.place(context, leader, role);
    const Unlocked unlocked;
    context.set_threads(0);  // asks OpenMP anew, which torch.set_num_threads may have told
    throw_on_failure(function(context.handle(), &desc));
}

void attention(handle q, handle k, handle v, handle out, handle lse, float scale, float softcap, bool causal,
               int64_t window_left, int64_t window_right, int64_t chunk, bool batch_invariant, handle mask,
               handle sinks, handle alibi_slopes, handle qv, handle q_descales, handle k_descales,
               handle v_descales, handle first_positions, handle query_offsets, handle query_lengths,
               handle key_offsets, handle key_lengths, handle left_padding, handle rows, handle page_table,
               bool heads_first, bool only_check) {
    Arrays arrays;
    const auto tokens = [&](const char* name, handle array, Access access = Access::read) {
        tilewise_tensor* tensor = arrays.tokens(name, array, access);
        if (heads_first && tensor != nullptr) {
            std::swap(tensor->shape[1], tensor->shape[2]);
            std::swap(tensor->strides[1], tensor->strides[2]);
        }
        return tensor;
    };
    tilewise_tensor* lse_view = arrays.view("lse", lse, Access::write);
    if (lse_view != nullptr && lse_view->rank == 2) add_batch_axis(*lse_view);
    const tilewise_sequences queries{.struct_size = sizeof queries,
                                     .offsets = arrays.view("query_sequences.offsets", query_offsets),
                                     .lengths = arrays.view("query_sequences.lengths", query_lengths)};
    const tilewise_sequences keys{.struct_size = sizeof keys,
                                  .offsets = arrays.view("key_sequences.offsets", key_offsets),
                                  .lengths = arrays.view("key_sequences.lengths", key_lengths),
                                  .left_padding = arrays.view("key_sequences.left_padding", left_padding),
                                  .rows = arrays.view("key_sequences.rows", rows),
                                  .page_table = arrays.view("key_sequences.page_table", page_table)};
    const tilewise_attention_desc desc{.struct_size = sizeof desc,
                                       .q = tokens("q", q),
                                       .k = tokens("k", k),
                                       .v = tokens("v", v),
                                       .out = tokens("out", out, Access::write),
                                       .lse = lse_view,
                                       .mask = arrays.view("mask", mask),
                                       .alibi_slopes = arrays.view("alibi_slopes", alibi_slopes),
                                       .sinks = arrays.view("sinks", sinks),
                                       .scale = scale,
                                       .softcap = softcap,
                                       .causal = causal ? 1 : 0,
                                       .window_left = window_left,
                                       .window_right = window_right,
                                       .chunk = chunk,
                                       .query_sequences = &queries,
                                       .key_sequences = &keys,
                                       .first_positions = arrays.view("first_positions", first_positions),
                                       .qv = tokens("qv", qv),
                                       .q_descales = arrays.view("q_descales", q_descales),
                                       .k_descales = arrays.view("k_descales", k_descales),
                                       .v_descales = arrays.view("v_descales", v_descales),
                                       .batch_invariant = batch_invariant ? 1 : 0};
    call(only_check ? tilewise_attention_check : tilewise_attention, desc, arrays, desc.q, "the query");
}

void append(handle k, handle k_cache, handle v, handle v_cache, handle new_offsets, handle lengths,
            handle left_padding, handle rows, handle page_table, handle k_descales, handle v_descales,
            handle rotary_cos, handle rotary_sin, handle rotary_positions, bool rotary_interleaved) {
    Arrays arrays;
    const tilewise_sequences added{.struct_size = sizeof added,
                                   .offsets = arrays.view("new_sequences.offsets", new_offsets)};
    const tilewise_sequences cached{.struct_size = sizeof cached,
                                    .lengths = arrays.view("cache_sequences.lengths", lengths),
                                    .left_padding = arrays.view("cache_sequences.left_padding", left_padding),
                                    .rows = arrays.view("cache_sequences.rows", rows),
                                    .page_table = arrays.view("cache_sequences.page_table", page_table)};
    const tilewise_append_desc desc{.struct_size = sizeof desc,
                                    .k = arrays.tokens("k", k),
                                    .v = arrays.tokens("v", v),
                                    .k_cache = arrays.tokens("k_cache", k_cache, Access::write),
                                    .v_cache = arrays.tokens("v_cache", v_cache, Access::write),
                                    .new_sequences = &added,
                                    .cache_sequences = &cached,
                                    .k_descales = arrays.view("k_descales", k_descales),
                                    .v_descales = arrays.view("v_descales", v_descales),
                                    .rotary_cos = arrays.view("rotary_cos", rotary_cos),
                                    .rotary_sin = arrays.view("rotary_sin", rotary_sin),
                                    .rotary_positions = arrays.view("rotary_positions", rotary_positions),
                                    .rotary_interleaved = rotary_interleaved ? 1 : 0};
    call(tilewise_append, desc, arrays, desc.k_cache, "the cache");
}

void merge(const std::vector<handle>& partial_outs, const std::vector<handle>& partial_lses, handle out,
           handle lse) {
    Arrays arrays;
    std::vector<const tilewise_tensor*> outs;
    std::vector<const tilewise_tensor*> lses;
    for (size_t part = 0; part < partial_outs.size(); ++part) {
        outs.push_back(arrays.view("partial_outs", partial_outs[part]));
        lses.push_back(arrays.view("partial_lses", partial_lses.at(part)));
    }
    const tilewise_merge_desc desc{.struct_size = sizeof desc,
                                   .parts = std::ssize(outs),
                                   .partial_outs = outs.data(),
                                   .partial_lses = lses.data(),
                                   .out = arrays.view("out", out, Access::write),
                                   .lse = arrays.view("lse", lse, Access::write)};
    call(tilewise_merge, desc, arrays, outs.empty() ? desc.lse : outs[0], "the partial output");
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Exception& error) {
        PyObject* kind = PyExc_RuntimeError;
        if (error.status() == TILEWISE_INVALID_ARGUMENT) kind = PyExc_ValueError;
        if (error.status() == TILEWISE_OUT_OF_MEMORY) kind = PyExc_MemoryError;
        PyErr_SetString(kind, error.what());
    }
}

void define(nb::module_& module) {
    const auto optional = [](const char* name) { return nb::arg(name) = nb::none(); };
    nb::register_exception_translator(translate);
    nb::set_leak_warnings(false);  // a daemon thread keeps its function to the end
    module.attr("version") = tilewise_version();
    module.def("attention", attention, "q"_a, "k"_a, "v"_a, "out"_a, optional("lse"), "scale"_a = 0.0F,
               "softcap"_a = 0.0F, "causal"_a = false, "window_left"_a = 0, "window_right"_a = 0,
               "chunk"_a = 0, "batch_invariant"_a = false, optional("mask"), optional("sinks"),
               optional("alibi_slopes"), optional("qv"), optional("q_descales"), optional("k_descales"),
               optional("v_descales"), optional("first_positions"), optional("query_offsets"),
               optional("query_lengths"), optional("key_offsets"), optional("key_lengths"),
               optional("left_padding"), optional("rows"), optional("page_table"), "heads_first"_a = false,
               "only_check"_a = false);
    module.def("append", append, "k"_a, "k_cache"_a, optional("v"), optional("v_cache"),
               optional("new_offsets"), optional("lengths"), optional("left_padding"), optional("rows"),
               optional("page_table"), optional("k_descales"), optional("v_descales"), optional("rotary_cos"),
               optional("rotary_sin"), optional("rotary_positions"), "rotary_interleaved"_a = false);
    module.def("merge", merge, "partial_outs"_a, "partial_lses"_a, "out"_a, "lse"_a);
}

}  // namespace
}  // namespace tilewise::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro
NB_MODULE(_native, module) { tilewise::python::define(module); }
