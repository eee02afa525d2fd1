#include "cuda_emulator/twin/sites.h"

#include <cstdio>
#include <cstring>
#include <set>
#include <unordered_map>

namespace tilewise::cuda::emulator {
namespace {

struct Key {
    const char* call;
    Site site;

    bool operator==(const Key&) const = default;
};
struct Hash {
    size_t operator()(const Key& key) const { return key.site.line; }
};

struct Sites {
    std::set<std::string> reached;
    std::string left_out;
    // Saves comparing names at every call.
    std::unordered_map<Key, bool, Hash> answers;
};
Sites& sites = *new Sites;

}  // namespace

SiteName::SiteName(Site site) {
    if (site.line == 0) return;
    const char* slash = std::strrchr(site.file, '/');
    std::snprintf(text, sizeof text, "%s:%d", slash == nullptr ? site.file : slash + 1, site.line);
}

bool is_left_out(const char* call, Site site) {
    const auto [answer, is_new] = sites.answers.try_emplace({call, site});
    if (is_new) {
        const std::string place = SiteName(site).text;
        const std::string name = place + ' ' + call;
        sites.reached.insert(name);
        answer->second = sites.left_out == name || sites.left_out == place;
    }
    return answer->second;
}

std::vector<std::string> sites_reached() { return {sites.reached.begin(), sites.reached.end()}; }

void leave_out(std::string_view name) {
    sites.left_out = name;
    sites.answers.clear();
}

}  // namespace tilewise::cuda::emulator
