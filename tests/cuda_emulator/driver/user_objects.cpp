// A user object's destructor runs under the mock's lock, so one that calls the driver, as none may, hangs.
#include "cuda_emulator/driver/graphs.h"

namespace tilewise::cuda::emulator {
namespace {

// Those to which the caller still has its one reference.
auto& user_objects = *new std::map<CUuserObject, std::shared_ptr<void>>;

}  // namespace
}  // namespace tilewise::cuda::emulator

using namespace tilewise::cuda::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned references,
                            unsigned flags) {
    return call(Needs::init, [&] {
        require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        require(references == 1, CUDA_ERROR_NOT_SUPPORTED);
        *object = new_handle<CUuserObject>();
        user_objects[*object] = std::shared_ptr<void>(pointer, destroy);
    });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
    return call(Needs::init, [&] { require(count == 1 && user_objects.erase(object) == 1); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
    return call(Needs::init, [&] {
        require(count == 1 && flags == 0, CUDA_ERROR_NOT_SUPPORTED);
        keep_with(graph, look_up(user_objects, object, CUDA_ERROR_INVALID_VALUE));
    });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
