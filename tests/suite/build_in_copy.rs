//! The copy in which a project is built: what goes into it, how it is kept in step, and that nothing
//! comes back out. The builds use the real Make and nvcc.

use std::os::unix::fs::MetadataExt;

use crate::kit::{COMMIT_ALL, KERNEL, MAIN, sandbox, tool, with_stand_ins};
use crate::support::{Outcome, Sandbox};

const BUILD: &str = "build --arch sm_90";

/// It has no dependency on headers, and notes each source that it compiles outside of the project.
const MAKEFILE: &str = "\
app: main.o $(patsubst %.cu,%.o,$(wildcard *.cu))
\tg++ $^ -o $@ -L$(CUDA_HOME)/lib -lcudart
%.o: %.cu
\t@echo $< >> $(COMPILED)
\tnvcc -arch=sm_90 -c $< $(FLAGS)
";

fn kernel(name: &str) -> String {
    KERNEL.replace("_a", &format!("_{name}"))
}

/// Returns the sources that have been compiled since the last call.
fn compiled(sandbox: &Sandbox) -> String {
    let listed = sandbox.ok("touch $COMPILED; sort -u $COMPILED | xargs; rm $COMPILED");
    listed.stdout.trim().to_owned()
}

/// Returns whether the built file of the target has this text in it.
fn holds(outcome: &Outcome, target: &str, text: &str) -> bool {
    let bytes = std::fs::read(outcome.artifact(target)).unwrap();
    memchr::memmem::find(&bytes, text.as_bytes()).is_some()
}

#[test]
fn a_second_build_compiles_only_what_has_changed() {
    let mut sandbox = sandbox();
    sandbox.set("COMPILED", sandbox.path("../compiled.txt"));
    sandbox
        .write("Makefile", MAKEFILE)
        .write("main.cpp", MAIN)
        .write("a.cu", KERNEL)
        .write("b.cu", format!("#include \"inc/b.h\"\n{}", kernel("b")))
        .write("inc/b.h", "#include \"deep.h\"\n")
        .write("inc/deep.h", "");
    sandbox.json(BUILD).exits(0);
    assert_eq!(compiled(&sandbox), "a.cu b.cu");

    // The user's own build changes nothing for ours.
    sandbox.ok("cc -c main.cpp && cp main.o a.o && cp /bin/true app");
    sandbox.json(BUILD).exits(0);
    assert_eq!(compiled(&sandbox), "");

    // The header is older than the object, as after a `cp -p`.
    sandbox.write("inc/deep.h", "#define k_b k_renamed\n");
    sandbox.ok("touch -d 2001-01-01 inc/deep.h");
    assert!(holds(&sandbox.json(BUILD).exits(0), "app", "k_renamed"));
    assert_eq!(compiled(&sandbox), "b.cu");

    sandbox.ok("rm b.cu");
    assert!(!holds(&sandbox.json(BUILD).exits(0), "app", "k_renamed"));

    sandbox.set("FLAGS", "-Dk_a=k_by_variable");
    assert!(holds(&sandbox.json(BUILD).exits(0), "app", "k_by_variable"));
    sandbox.edit("Makefile", "$(FLAGS)", "$(FLAGS) -Uk_a -Xcompiler=-Uk_a");
    compiled(&sandbox);
    sandbox.json(BUILD).exits(0);
    assert_eq!(compiled(&sandbox), "a.cu");
}

#[test]
fn the_users_program_is_not_taken_for_fresh_and_a_shipped_library_still_links() {
    let sandbox = sandbox();
    let script = "[ -f foo ] || nvcc -arch=sm_90 foo.cu -o foo -Lvendor -lpre -Lext/build -lext\n";
    let main = format!("{}{}", MAIN.replace("_a", "_pre"), kernel("foo"));
    sandbox
        .write("foo.cu", main)
        .write("vendor/pre.cu", kernel("pre"))
        .write("build.sh", script);
    sandbox.ok("cd vendor && nvcc -arch=sm_90 -lib pre.cu -o libpre.a");
    sandbox.ok("cp /bin/true foo");
    sandbox
        .write("ext/CMakeLists.txt", "")
        .write("ext/build/CMakeCache.txt", "")
        .write("ext/build/libext.a", "!<arch>\n");
    let before = sandbox.snapshot("");

    let outcome = sandbox.json(&format!("{BUILD} --build-command 'sh build.sh'"));
    let outcome = outcome.exits(0);
    assert_eq!(
        outcome.targets(),
        ["foo full sm_90", "pre missing sm_90 compute_90"]
    );
    assert_eq!(
        outcome.blames(),
        [
            "note missing-line-info foo",
            "warning missing-line-info pre foo"
        ]
    );
    let shipped = sandbox.path("vendor/libpre.a");
    assert_eq!(outcome.artifact("pre"), shipped.to_str().unwrap());
    assert_eq!(sandbox.snapshot(""), before);
}

#[test]
fn nothing_that_a_build_or_a_test_writes_reaches_the_users_files() {
    let mut sandbox = with_stand_ins();
    let dir = sandbox.dir.display().to_string();
    let makefile = format!(
        "\
k.ptx: a.cu
\tnvcc -ptx a.cu -o $@
\techo built >> appended.bin; echo built > {dir}/whole-path.txt; touch $(PWD)/pwd.txt $(HOME_OF_DATA)/x
\tgit describe --always > version.txt; touch `git rev-parse --show-toplevel`/top.txt
test: k.ptx
\tdid clean; test ! -e left-behind && touch left-behind
\ttest `cat small.txt` = small && echo test >> small.txt
\techo test > latest.bin; chmod 600 mode.bin; echo test > outside/file; echo test > absolute
\tpython3 -c \"open('patched.bin', 'r+b').write(b'test')\"
\ttest `head -c4 patched.bin` = test -a `stat -c%s patched.bin` = 20971520 -a -s version.txt
\tcmp -n 100 read.bin /dev/zero
"
    );
    sandbox.set("HOME_OF_DATA", &dir);
    sandbox
        .write("Makefile", makefile)
        .write("a.cu", KERNEL)
        .write("small.txt", "small")
        .write("plain.txt", "plain")
        .write("../elsewhere/file", "outside");
    sandbox.ok(COMMIT_ALL);
    sandbox.ok("for name in appended emptied patched mode read; do \
                    head -c 20M /dev/zero > $name.bin; done; ln -s emptied.bin latest.bin; \
                ln -s ../elsewhere outside; ln -s $PWD/plain.txt absolute");
    let before = (sandbox.snapshot(""), sandbox.snapshot("../elsewhere"));
    let mode = || sandbox.path("mode.bin").metadata().unwrap().mode();
    let mode_before = mode();

    // The second run finds the copy as the first found it.
    for _ in 0..2 {
        let outcome = sandbox.json("").exits(0);
        assert_eq!(outcome.runs(), [("make test", "clean")]);
        let untouched = std::path::Path::new(outcome.artifact("k.ptx")).with_file_name("read.bin");
        assert!(untouched.symlink_metadata().unwrap().len() < 4096);
    }
    let after = (sandbox.snapshot(""), sandbox.snapshot("../elsewhere"));
    assert_eq!((after, mode()), (before, mode_before));

    sandbox.ok("cargo-cudacheck clean && test -z \"$(find ../cache -name a.cu)\"");
}

#[test]
fn a_makefile_may_reach_out_of_its_folder_and_name_its_compiler_by_a_whole_path() {
    let mut sandbox = sandbox();
    let rules = format!(
        "\
NVCC = {}
%.cubin: %.cu
\t$(NVCC) -cubin -arch=sm_80 -I$(ROOT)/headers $< -o $@
\tmkdir -p ../../bin && cp $@ ../../bin
",
        tool("python/cuda/bin").join("nvcc").display()
    );
    let makefile = "ROOT = ../..\nall: a.cubin\ninclude ../common/rules.mk\n";
    sandbox
        .write("samples/one/Makefile", makefile)
        .write("samples/one/a.cu", "#include <k.cuh>\n")
        .write("samples/common/rules.mk", rules)
        .write("samples/two/unrelated.txt", "")
        .write("headers/k.cuh", KERNEL);
    // The Makefile alone knows where the compiler is, and the work directory has a space in it.
    sandbox.set("PATH", "/usr/bin:/bin");
    sandbox.set("CUDA_HOME", "");
    sandbox.set("XDG_CACHE_HOME", sandbox.path("../my cache"));
    sandbox.put_on_path(crate::support::program().parent().unwrap());
    let before = sandbox.snapshot("");

    let outcome = sandbox.json(&format!("{BUILD} -S samples/one")).exits(0);
    assert_eq!(outcome.targets(), ["a.cubin full sm_90"]);
    let blamed = outcome.diagnostic("arch-cannot-run");
    let rules = sandbox.path("samples/common/rules.mk");
    assert_eq!(blamed["file"], rules.to_str().unwrap());
    assert_eq!(blamed["line"], 3);
    assert_eq!(sandbox.snapshot(""), before);
    sandbox.ok("test -z \"$(find '../my cache' -name unrelated.txt)\"");
}

#[test]
fn the_tests_can_use_the_projects_python_environment_and_the_build_cannot() {
    let sandbox = with_stand_ins();
    let makefile = "\
k.ptx: a.cu
\ttest ! -e .venv && nvcc -ptx a.cu -o $@
test: k.ptx
\t.venv/bin/pytest
";
    sandbox
        .write("Makefile", makefile)
        .write(".venv/pyvenv.cfg", "")
        .write(".venv/bin/pytest", "#!/bin/sh\ndid clean\n");
    for name in ["first", "second"] {
        let outcome = sandbox.write("a.cu", kernel(name)).json("").exits(0);
        assert_eq!(outcome.runs(), [("make test", "clean")]);
    }
}

#[test]
fn a_build_that_compiles_no_kernel_is_not_checked() {
    let sandbox = with_stand_ins();
    let makefile = "app: main.c\n\tcc main.c -o app\ntest: app\n\tdid clean\n";
    sandbox
        .write("Makefile", makefile)
        .write("main.c", "int main() {}")
        .write("a.cu", KERNEL);
    for command in ["check", "build", "test", "build --build-command true"] {
        let outcome = sandbox.json(command).exits(3);
        let said = outcome.diagnostic("no-device-code");
        assert_eq!(said["message"], "the build compiled no kernel");
    }
    sandbox.json("check --allow-unknown").exits(0);
}

#[test]
fn a_failed_build_names_the_users_file() {
    let sandbox = sandbox();
    sandbox.write("a.cu", "__global__ void k() { nonsense }\n");
    let outcome = sandbox.json("check --build-command 'nvcc -c $PWD/a.cu'");
    let outcome = outcome.exits(4);
    let output = outcome.diagnostic("build-failed")["output"].as_str();
    let own = format!("{}(1): error", sandbox.path("a.cu").display());
    assert!(output.unwrap().starts_with(&own), "{output:?}");
}

#[test]
fn a_module_is_still_checked_after_the_records_of_its_build_are_damaged() {
    let sandbox = sandbox();
    // With `--keep`, only its record tells the module from nvcc's temporary files.
    let makefile = "\
all: libgood.a bad.cubin
libgood.a: good.cu
\tnvcc -arch=sm_90 -lineinfo --keep -lib good.cu -o $@
bad.cubin: bad.cu
\tnvcc -arch=sm_90 -cubin bad.cu -o $@
";
    sandbox
        .write("Makefile", makefile)
        .write("good.cu", kernel("good"))
        .write("bad.cu", kernel("bad"));
    let check = "check --arch sm_90 --work-dir ../work";
    let expected = sandbox.json(check).exits(1).targets();

    for damage in ["truncate -s 0", "rm"] {
        sandbox.ok(&format!(
            "{damage} $(grep -rl bad.cubin $(find ../work -name calls))"
        ));
        assert_eq!(sandbox.json(check).exits(1).targets(), expected, "{damage}");
    }
}

#[test]
fn a_module_whose_making_went_unseen_is_a_target_unless_it_is_shipped_or_temporary() {
    let sandbox = sandbox();
    let makefile = "\
libgood.a: good.cu
\tnvcc -arch=sm_90 -lineinfo -lib good.cu -o $@ $(KEEP)
\tmkdir bin && cp vendor/pre.ptx bin/renamed.ptx
\t$(if $(UNSEEN),env -i PATH=/usr/bin:/bin $(UNSEEN) -arch=sm_90 -cubin bad.cu)
";
    sandbox
        .write("Makefile", makefile)
        .write("good.cu", kernel("good"))
        .write("bad.cu", kernel("bad"))
        .write("../pre.cu", kernel("pre"));
    sandbox.ok("mkdir vendor && nvcc -arch=sm_90 -ptx ../pre.cu -o vendor/pre.ptx");
    let good = "libgood.a full sm_90 compute_90";

    for check in ["check --arch sm_90", "check --arch sm_90 -D KEEP=--keep"] {
        assert_eq!(sandbox.json(check).exits(0).targets(), [good], "{check}");
    }

    let nvcc = tool("python/cuda/bin/nvcc");
    let options = format!("--arch sm_90 -D UNSEEN={}", nvcc.display());
    let outcome = sandbox.json(&format!("check {options}")).exits(1);
    assert_eq!(outcome.targets(), ["bad.cubin missing sm_90", good]);
    let outcome = sandbox.json(&format!("build {options}")).exits(1);
    outcome.diagnostic("injection-failed");
}

#[test]
fn files_of_one_name_and_size_are_one_target_only_if_their_device_code_is_the_same() {
    let sandbox = sandbox();
    let makefile = "\
all:
\tmkdir a b c
\tenv -i PATH=/usr/bin:/bin $(UNSEEN) -arch=sm_80 -lineinfo -ptx k.cu -o a/k.ptx
\tenv -i PATH=/usr/bin:/bin $(UNSEEN) -arch=sm_90 -lineinfo -ptx k.cu -o b/k.ptx
\tcp a/k.ptx c
";
    sandbox
        .write("Makefile", makefile)
        .write("k.cu", kernel("k"));
    let nvcc = tool("python/cuda/bin/nvcc");
    let outcome = sandbox.json(&format!("check --arch sm_80 -D UNSEEN={}", nvcc.display()));
    let expected = ["a/k.ptx full compute_80", "b/k.ptx full compute_90"];
    assert_eq!(outcome.targets(), expected);
    outcome.exits(1).names("arch-cannot-run");
}
