/* A libcuda.so.1 for GStreamer's CUDA library: the simulated driver, with the calls that it lacks.
 * GStreamer loads many that these tests never make. */
#include <cuda.h>

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
    CUdeviceptr to =
        copy->dstMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)copy->dstHost : copy->dstDevice;
    CUdeviceptr from =
        copy->srcMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)copy->srcHost : copy->srcDevice;
    CUresult result = CUDA_SUCCESS;
    for (size_t y = 0; result == CUDA_SUCCESS && y < copy->Height; y++) {
        result = cuMemcpyAsync(to + (copy->dstY + y) * copy->dstPitch + copy->dstXInBytes,
                               from + (copy->srcY + y) * copy->srcPitch + copy->srcXInBytes,
                               copy->WidthInBytes, stream);
    }
    return result;
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *copy) {
    CUresult result = cuMemcpy2DAsync(copy, NULL);
    return result == CUDA_SUCCESS ? cuStreamSynchronize(NULL) : result;
}

/* Under another name in C, since cuda.h declares each with its own arguments. */
#define UNSUPPORTED(name)                                                                          \
    CUresult unsupported_##name(void) __asm__(#name);                                              \
    CUresult unsupported_##name(void) {                                                            \
        return CUDA_ERROR_NOT_SUPPORTED;                                                           \
    }

UNSUPPORTED(cuCtxGetLimit)
UNSUPPORTED(cuCtxSetLimit)
UNSUPPORTED(cuGraphicsMapResources)
UNSUPPORTED(cuGraphicsUnmapResources)
UNSUPPORTED(cuGraphicsUnregisterResource)
UNSUPPORTED(cuGraphicsResourceSetMapFlags_v2)
UNSUPPORTED(cuGraphicsSubResourceGetMappedArray)
UNSUPPORTED(cuGraphicsResourceGetMappedPointer_v2)
UNSUPPORTED(cuGraphicsGLRegisterImage)
UNSUPPORTED(cuGraphicsGLRegisterBuffer)
UNSUPPORTED(cuGLGetDevices_v2)
UNSUPPORTED(cuMemGetAccess)
UNSUPPORTED(cuMemsetD2D8_v2)
UNSUPPORTED(cuMemsetD2D8Async)
UNSUPPORTED(cuMemsetD2D16_v2)
UNSUPPORTED(cuMemsetD2D16Async)
UNSUPPORTED(cuMemsetD2D32_v2)
UNSUPPORTED(cuMemsetD2D32Async)
UNSUPPORTED(cuModuleLoadData)
UNSUPPORTED(cuModuleUnload)
UNSUPPORTED(cuModuleGetFunction)
UNSUPPORTED(cuTexObjectCreate)
UNSUPPORTED(cuTexObjectDestroy)
UNSUPPORTED(cuLaunchKernel)

/* This file is also libnvcuvid.so.1, without which the plugin that has cudaupload stays empty. */
UNSUPPORTED(cuvidCtxLockCreate)
UNSUPPORTED(cuvidCtxLockDestroy)
UNSUPPORTED(cuvidCtxLock)
UNSUPPORTED(cuvidCtxUnlock)
UNSUPPORTED(cuvidCreateDecoder)
UNSUPPORTED(cuvidDestroyDecoder)
UNSUPPORTED(cuvidDecodePicture)
UNSUPPORTED(cuvidCreateVideoParser)
UNSUPPORTED(cuvidParseVideoData)
UNSUPPORTED(cuvidDestroyVideoParser)
UNSUPPORTED(cuvidMapVideoFrame64)
UNSUPPORTED(cuvidUnmapVideoFrame64)
UNSUPPORTED(cuvidGetDecoderCaps)
