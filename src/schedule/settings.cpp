#include "schedule/settings.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>

#include "core/error.h"
#include "schedule/stats.h"
#include "schedule/stats_file.h"

namespace tilewise {
namespace {

using Names = std::span<const std::string_view>;

std::string_view trimmed(std::string_view value) {
    constexpr std::string_view kSpaces = " \t\r\n";
    const size_t first = value.find_first_not_of(kSpaces);
    if (first == std::string_view::npos) return {};
    return value.substr(first, value.find_last_not_of(kSpaces) + 1 - first);
}

// Not std::tolower, which follows the host's locale.
std::string folded(std::string_view value) {
    std::string word(trimmed(value));
    for (char& letter : word) {
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    return word;
}

size_t index_of(std::string_view variable, std::string_view value, Names names,
                std::string_view advice = {}) {
    const auto found = std::find(names.begin(), names.end(), folded(value));
    if (found != names.end()) return found - names.begin();
    std::string choices;
    for (const std::string_view name : names) choices += text(choices.empty() ? "" : ", ", name);
    reject(variable, ": \"", trimmed(value), "\" is not one of ", choices, advice);
}

// Empty for none and for the default, which is all.
std::vector<size_t> parse_list(std::string_view variable, std::string_view value, Names names) {
    std::vector<size_t> chosen;
    if (folded(value) == "none" || trimmed(value).empty()) return chosen;
    for (size_t start = 0; start <= value.size();) {
        const size_t end = std::min(value.find(',', start), value.size());
        const std::string_view item = trimmed(value.substr(start, end - start));
        if (!item.empty())
            chosen.push_back(
                index_of(variable, item, names, "; give a comma-separated list of those, or none"));
        start = end + 1;
    }
    if (chosen.empty()) reject(variable, ": the list is empty; to allow nothing, give none");
    return chosen;
}

unsigned long long bits_of(std::string_view value, const std::vector<size_t>& chosen) {
    unsigned long long bits = trimmed(value).empty() ? ~0ULL : 0;
    for (const size_t index : chosen) bits |= 1ULL << index;
    return bits;
}

std::optional<int64_t> parse_count(std::string_view variable, std::string_view value) {
    value = trimmed(value);
    if (value.empty()) return std::nullopt;
    int32_t count = 0;
    const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
    if (error != std::errc() || end != value.end() || count < 0)
        reject(variable, ": \"", value, "\" is not a whole number from 0 to ", INT32_MAX);
    return count;
}

// The file is written later, which is too late to learn that it cannot be.
std::string writable_path(std::string_view variable, std::string_view value) {
    namespace fs = std::filesystem;
    const auto is_one_of = [&](std::initializer_list<std::string_view> words) {
        return std::ranges::find(words, folded(value)) != words.end();
    };
    if (is_one_of({"", "0", "off", "no", "false", "none"})) return {};
    if (is_one_of({"1", "on", "yes", "true"}))
        reject(variable, ": it takes a file's path, such as stats.json, not \"", trimmed(value), "\"");
    std::error_code ignored;
    const fs::path path = fs::absolute(trimmed(value), ignored);
    const bool writable =
        fs::exists(path, ignored)
            ? !fs::is_directory(path, ignored) && access(path.c_str(), W_OK) == 0
            : fs::is_directory(path.parent_path(), ignored) && access(path.parent_path().c_str(), W_OK) == 0;
    if (!writable) reject(variable, ": cannot write a file at \"", trimmed(value), "\"");
    if (holds_other_data(path))
        reject(variable, ": \"", trimmed(value), "\" holds something other than stats; name a new file");
    return path.string();
}

}  // namespace

Settings Settings::from_environment() {
    Settings settings;
    for (size_t index = 0; index < kSettingVariables.size(); ++index) {
        const auto setting = static_cast<Setting>(index);
        // A process has one stats file. Its folder may be gone by now, which must not stop a later context.
        if (setting == Setting::stats && stats_file_is_chosen()) continue;
        if (const char* value = std::getenv(kSettingVariables[index])) settings.set(setting, value);
    }
    return settings;
}

void Settings::set(Setting setting, std::string_view value) {
    const std::string_view variable = kSettingVariables[static_cast<size_t>(setting)];
    switch (setting) {
        case Setting::devices:
            named_devices_ = parse_list(variable, value, kDeviceNames);
            devices_ = bits_of(value, named_devices_);
            break;
        case Setting::ops: ops_ = bits_of(value, parse_list(variable, value, kOpNames)); break;
        case Setting::offload_min_batch: offload_min_batch_ = parse_count(variable, value); break;
        case Setting::log:
            log_level_ = trimmed(value).empty()
                             ? Settings().log_level_
                             : static_cast<LogLevel>(index_of(variable, value, kLogLevelNames));
            break;
        case Setting::stats: stats_file_ = writable_path(variable, value); break;
    }
}

bool Settings::lists_before_cpu(Device device) const {
    const auto place = [&](Device one) {
        return std::ranges::find(named_devices_, static_cast<size_t>(one));
    };
    return place(device) < place(Device::cpu);
}

void Settings::log(LogLevel level, std::string_view message) const {
    if (logs(level)) print_message(message);
}

void print_message(std::string_view message) {
    std::fprintf(stderr, "tilewise: %.*s\n", static_cast<int>(message.size()), message.data());
}

}  // namespace tilewise
