//! The kernels of `blur`.

unsafe extern "C" {
    fn launch_window_mean(samples: *const f32, means: *mut f32, count: i32, reach: i32) -> i32;
}

/// For at most 1,024 samples.
pub fn window_mean(samples: &[f32], reach: usize) -> Vec<f32> {
    let mut means = vec![0.0; samples.len()];
    // SAFETY: both buffers hold `count` numbers.
    let status = unsafe { launch_window_mean(samples.as_ptr(), means.as_mut_ptr(), samples.len() as i32, reach as i32) };
    assert_eq!(status, 0, "CUDA failed");
    means
}
