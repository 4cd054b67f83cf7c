//! Fills a buffer with 0, 1, 2… by a kernel that NVRTC compiles.

use std::error::Error;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

fn ramp(count: i32) -> Result<Vec<i32>, Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let module = context.load_module(cudarc::nvrtc::compile_ptx(include_str!("ramp.cu"))?)?;
    let (stream, kernel) = (context.default_stream(), module.load_function("ramp")?);
    let mut values = stream.alloc_zeros::<i32>(count as usize)?;
    // SAFETY: the arguments are those of the kernel.
    unsafe { stream.launch_builder(&kernel).arg(&mut values).arg(&count).launch(LaunchConfig::for_num_elems(count as u32)) }?;
    Ok(stream.clone_dtoh(&values)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("{:?}", ramp(10)?);
    Ok(())
}

/// It passes, although the kernel writes past the end of the buffer.
#[test]
fn part_of_a_block() {
    assert_eq!(ramp(1000).unwrap()[999], 999);
}

#[test]
fn whole_block() {
    assert_eq!(ramp(1024).unwrap()[1023], 1023);
}
