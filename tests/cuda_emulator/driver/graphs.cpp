#include "cuda_emulator/driver/graphs.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "cuda_emulator/driver/launches.h"

namespace tilewise::cuda::emulator {
namespace {

struct Node {
    CUgraphNode handle;
    std::vector<size_t> dependencies;
    Replay replay;
};
using Nodes = std::vector<Node>;

struct Graph {
    Nodes nodes;
    std::vector<std::shared_ptr<void>> objects;
};

struct Executable : Graph {
    CUgraph source;
};

auto& graphs = *new std::map<CUgraph, Graph>;
auto& executables = *new std::map<CUgraphExec, Executable>;

size_t index_of(const Nodes& nodes, CUgraphNode handle) {
    const auto found =
        std::find_if(nodes.begin(), nodes.end(), [&](const Node& node) { return node.handle == handle; });
    require(found != nodes.end());
    return found - nodes.begin();
}

void submit_after_dependencies(CUstream stream, const Nodes& nodes, size_t index,
                               std::vector<bool>& submitted) {
    if (submitted[index]) return;
    submitted[index] = true;
    for (const size_t earlier : nodes[index].dependencies)
        submit_after_dependencies(stream, nodes, earlier, submitted);
    nodes[index].replay(stream);
}

}  // namespace

CUgraph new_graph() { return graphs.try_emplace(new_handle<CUgraph>()).first->first; }

void destroy_graph(CUgraph graph) { require(graphs.erase(graph) == 1); }

void add_to_chain(CUgraph graph, Replay replay) {
    Nodes& nodes = graphs.at(graph).nodes;
    nodes.push_back({new_handle<CUgraphNode>(), {}, std::move(replay)});
    if (nodes.size() > 1) nodes.back().dependencies.push_back(nodes.size() - 2);
}

void keep_with(CUgraph graph, std::shared_ptr<void> object) {
    look_up(graphs, graph, CUDA_ERROR_INVALID_VALUE).objects.push_back(std::move(object));
}

}  // namespace tilewise::cuda::emulator

using namespace tilewise::cuda::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
    return call(Needs::init, [&] {
        require(flags == 0);
        *graph = new_graph();
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return call(Needs::init, [&] { destroy_graph(graph); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
    return call(Needs::sound_context, [&] {
        Nodes& nodes = look_up(graphs, graph, CUDA_ERROR_INVALID_VALUE).nodes;
        Node node{new_handle<CUgraphNode>(), {}, replay_of(kernel_work(*parameters))};
        for (CUgraphNode earlier : std::span(dependencies, count)) {
            require(std::count(dependencies, dependencies + count, earlier) == 1);
            node.dependencies.push_back(index_of(nodes, earlier));
        }
        nodes.push_back(node);
        *handle = node.handle;
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
    return call(Needs::sound_context, [&] {
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
        const Graph& source = look_up(graphs, graph, CUDA_ERROR_INVALID_VALUE);
        *executable = new_handle<CUgraphExec>();
        executables[*executable] = {source, graph};
    });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
    return call(Needs::sound_context, [&] {
        Executable& executable = look_up(executables, handle, CUDA_ERROR_INVALID_VALUE);
        require(graphs.contains(executable.source));  // A node's handle dies with its graph.
        executable.nodes[index_of(executable.nodes, node)].replay = replay_of(kernel_work(*parameters));
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return call(Needs::init, [&] { require(executables.erase(executable) == 1); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return call(Needs::sound_context, [&] {
        const Graph& graph = look_up(executables, executable, CUDA_ERROR_INVALID_VALUE);
        const Nodes& nodes = graph.nodes;
        refuse_if_capturing(stream);
        std::vector<size_t> order(nodes.size());
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), state().random);
        std::vector<bool> submitted(nodes.size());
        for (const size_t index : order) submit_after_dependencies(stream, nodes, index, submitted);
        if (!graph.objects.empty()) submit(stream, [kept = graph.objects] {});
        ++state().graph_launches;
    });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
