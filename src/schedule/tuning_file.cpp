#include "schedule/tuning_file.h"

#include <unistd.h>

#include <atomic>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kTuningVersion = 1;
constexpr uintmax_t kLargestFile = 16'384;

Tuning parse(const fs::path& path) {
    if (!fs::is_regular_file(path) || fs::file_size(path) > kLargestFile) reject("it is not a small file");
    const Json file = Json::parse(std::ifstream(path), nullptr, false);
    if (!file.is_object()) reject("it is not a JSON object");
    if (file.at("version") != kTuningVersion) reject("its version is not ", kTuningVersion);
    Tuning tuning;
    for (const Json& gpu : file.at("gpus").get_ref<const Json::array_t&>()) {
        const auto* const name = std::ranges::find(kDeviceNames, gpu.at("device").get<std::string>());
        if (name == kDeviceNames.end()) continue;  // a later release's
        const Json& batch = gpu.at("min_batch");
        if (!batch.is_null() && (!batch.is_number_unsigned() || batch.get<uint64_t>() > INT32_MAX))
            reject("min_batch is neither null nor a number of tokens");
        tuning.gpus.push_back({static_cast<Device>(name - kDeviceNames.begin()),
                               gpu.at("description").get<std::string>(),
                               batch.is_null() ? std::nullopt : std::optional(batch.get<int64_t>()),
                               gpu.value("upload_bytes_per_second", 0.0)});
    }
    const Json hosts = file.value("hosts", Json::array());
    for (const Json& host : hosts.get_ref<const Json::array_t&>()) {
        tuning.hosts.push_back({host.at("kernels").get<std::string>(),
                                host.at("ggml_features").get<std::string>(),
                                host.at("takes").get<std::map<std::string, bool>>()});
    }
    return tuning;
}

}  // namespace

fs::path tuning_path() {
    for (const auto& [variable, below] :
         {std::pair{"XDG_CONFIG_HOME", "tilewise"}, {"HOME", ".config/tilewise"}}) {
        const char* folder = std::getenv(variable);
        if (folder != nullptr && folder[0] == '/') return fs::path(folder) / below / "tuning.json";
    }
    return {};
}

Tuning read_tuning(const Settings& settings) {
    const fs::path path = tuning_path();
    std::error_code ignored;
    if (!fs::exists(path, ignored)) return {};
    try {
        return parse(path);
    } catch (const std::exception& error) {
        static std::atomic<bool> said{false};
        if (!said.exchange(true))
            settings.log(LogLevel::warning, text(path.string(), " is ignored, since ", error.what(),
                                                 ". `tilewise tune` writes it anew"));
        return {};
    }
}

void write_tuning(const Tuning& tuning) {
    Json file{{"version", kTuningVersion}, {"gpus", Json::array()}, {"hosts", Json::array()}};
    for (const TunedGpu& gpu : tuning.gpus) {
        file["gpus"].push_back({{"device", name_of(gpu.device)},
                                {"description", gpu.description},
                                {"min_batch", gpu.min_batch ? Json(*gpu.min_batch) : Json()},
                                {"upload_bytes_per_second", std::round(gpu.upload_bytes_per_second)}});
    }
    for (const TunedHost& host : tuning.hosts) {
        file["hosts"].push_back(
            {{"kernels", host.kernels}, {"ggml_features", host.ggml_features}, {"takes", host.takes}});
    }
    const fs::path path = tuning_path();
    if (path.empty())
        throw std::runtime_error("there is nowhere to store the result: set HOME or XDG_CONFIG_HOME");
    const fs::path draft = text(path.string(), ".", getpid());
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    const bool written = (std::ofstream(draft) << file.dump(2) << '\n' << std::flush).good();
    if (written) fs::rename(draft, path, error);
    if (written && !error) return;
    fs::remove(draft, error);
    throw std::runtime_error(text("cannot write ", path.string()));
}

}  // namespace tilewise
