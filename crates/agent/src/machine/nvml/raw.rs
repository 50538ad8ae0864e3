//! The calls of NVML that its Rust wrapper lacks, or makes only in their newest version.

#![allow(unsafe_code)]

use std::{mem::zeroed, ptr::null_mut};

use nvml_wrapper::{
    Device,
    error::{NvmlError, nvml_sym, nvml_try, nvml_try_count},
};
use nvml_wrapper_sys::bindings as c;

fn handle(device: &Device) -> c::nvmlDevice_t {
    // SAFETY: the handle is only passed to the library that made it, while `device` keeps that open.
    unsafe { device.handle() }
}

/// Some drivers give bytes that are not UTF-8.
pub fn name(device: &Device) -> Result<String, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetName.as_ref())?;
    let mut name = [0u8; c::NVML_DEVICE_NAME_V2_BUFFER_SIZE as usize];
    // SAFETY: the call is told the buffer's length.
    nvml_try(unsafe { call(handle(device), name.as_mut_ptr().cast(), name.len() as u32) })?;
    Ok(String::from_utf8_lossy(name.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned())
}

#[derive(Clone, Copy)]
pub enum Processes {
    /// An MPS server stands for all its clients.
    Compute,
    MpsClients,
}

type Listing<Entry> = unsafe extern "C" fn(c::nvmlDevice_t, *mut u32, *mut Entry) -> c::nvmlReturn_t;

/// The newest version of a call that the driver has. The first has shorter entries.
enum Lister {
    New(Listing<c::nvmlProcessInfo_v2_t>),
    Old(Listing<c::nvmlProcessInfo_v1_t>),
}

fn lister(device: &Device, processes: Processes) -> Result<Lister, NvmlError> {
    let lib = device.nvml().lib();
    let (v3, v2, v1) = match processes {
        Processes::Compute => (
            &lib.nvmlDeviceGetComputeRunningProcesses_v3,
            &lib.nvmlDeviceGetComputeRunningProcesses_v2,
            &lib.nvmlDeviceGetComputeRunningProcesses,
        ),
        Processes::MpsClients => (
            &lib.nvmlDeviceGetMPSComputeRunningProcesses_v3,
            &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2,
            &lib.nvmlDeviceGetMPSComputeRunningProcesses,
        ),
    };
    match v3.as_ref().or(v2.as_ref()) {
        Ok(call) => Ok(Lister::New(*call)),
        Err(_) => Ok(Lister::Old(*nvml_sym(v1.as_ref())?)),
    }
}

pub fn can_list_processes(device: &Device) -> bool {
    lister(device, Processes::Compute).is_ok()
}

pub fn count(device: &Device, processes: Processes) -> Result<u32, NvmlError> {
    let mut count = 0;
    // SAFETY: with a count of zero, the list may be null.
    nvml_try_count(match lister(device, processes)? {
        Lister::New(call) => unsafe { call(handle(device), &raw mut count, null_mut()) },
        Lister::Old(call) => unsafe { call(handle(device), &raw mut count, null_mut()) },
    })?;
    Ok(count)
}

/// Fails if there are more than `most`.
pub fn compute_pids(device: &Device, most: u32) -> Result<Vec<u32>, NvmlError> {
    match lister(device, Processes::Compute)? {
        Lister::New(call) => {
            let blank = c::nvmlProcessInfo_v2_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
            Ok(list(device, call, blank, most)?.iter().map(|entry| entry.pid).collect())
        }
        Lister::Old(call) => {
            let blank = c::nvmlProcessInfo_v1_t { pid: 0, usedGpuMemory: 0 };
            Ok(list(device, call, blank, most)?.iter().map(|entry| entry.pid).collect())
        }
    }
}

fn list<Entry: Copy>(device: &Device, call: Listing<Entry>, blank: Entry, most: u32) -> Result<Vec<Entry>, NvmlError> {
    // Twice the room, as the first drivers of the 535 series write longer entries than they should.
    let (mut entries, mut count) = (vec![blank; 2 * most as usize], most);
    // SAFETY: the call writes at most `count` entries.
    nvml_try(unsafe { call(handle(device), &raw mut count, entries.as_mut_ptr()) })?;
    entries.truncate(count as usize);
    Ok(entries)
}

/// What an older driver does not know is zero, which means "not supported" in each field.
pub fn fabric(device: &Device) -> Result<c::nvmlGpuFabricInfo_v3_t, NvmlError> {
    let lib = device.nvml().lib();
    // SAFETY: both hold only integers.
    let (mut info, mut old): (c::nvmlGpuFabricInfo_v3_t, c::nvmlGpuFabricInfo_t) = unsafe { (zeroed(), zeroed()) };
    if let Ok(call) = lib.nvmlDeviceGetGpuFabricInfoV {
        for (number, size) in [(3, size_of_val(&info)), (2, size_of::<c::nvmlGpuFabricInfo_v2_t>())] {
            info.version = size as u32 | number << 24;
            // SAFETY: the version tells the call the size, and the third version begins with the fields of the second.
            match unsafe { call(handle(device), &raw mut info) } {
                c::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH
                | c::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT => {}
                code => return nvml_try(code).map(|()| info),
            }
        }
    }
    let call = nvml_sym(lib.nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: the call fills one such struct.
    nvml_try(unsafe { call(handle(device), &raw mut old) })?;
    let c::nvmlGpuFabricInfo_t { clusterUuid, status, cliqueId, state } = old;
    Ok(c::nvmlGpuFabricInfo_v3_t { clusterUuid, status, cliqueId, state, ..info })
}
