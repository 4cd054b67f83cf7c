fn main() {
    println!("cargo:rerun-if-changed=kernels");
    cc::Build::new().cuda(true).debug(false).file("kernels/window.cu").compile("blur_kernels");
}
