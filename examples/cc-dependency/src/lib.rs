//! Smooths a signal on the GPU.

/// Each sample becomes the mean of itself and the next `reach` samples.
pub fn blur(samples: &[f32], reach: usize) -> Vec<f32> {
    blur_kernels::window_mean(samples, reach)
}
