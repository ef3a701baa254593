#!/bin/sh
# Installs Penline from this clone, or upgrades an existing installation.
set -eu

print_usage() {
    cat <<'END'
Usage: ./install.sh [PIP_ARGUMENT...]

Installs Penline into .venv in this clone, symlinks ~/.local/bin/penline to it, downloads the
default model and prints sample completions. An existing .venv is reused, including its PyTorch.
Arguments are passed to `pip install`, for example: ./install.sh torch==2.15.0

  PYTHON        the interpreter (3.15 or later) that creates .venv; default: search PATH
  XDG_BIN_HOME  the directory for the symlink; default: ~/.local/bin
END
}

exit_with_error() {
    printf 'install.sh: %s\n' "$*" >&2
    exit 1
}

print_step() {
    printf '\n==> %s\n' "$*"
}

is_supported_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null
}

# Sets `base_python` to $PYTHON, or to the first supported interpreter on PATH.
find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python python3.15
    fi
    for base_python; do
        if is_supported_python "$base_python"; then return; fi
    done
    python_version=$("$1" --version 2>&1) || python_version="not installed"
    exit_with_error "Penline requires Python 3.15 or later, but $1 is $python_version." \
        "Install a newer version, or set its path: PYTHON=/path/to/python3 ./install.sh"
}

ensure_venv() {
    if [ -e "$venv_directory" ]; then
        is_supported_python "$venv_python" ||
            exit_with_error "$venv_directory has no working Python 3.15 or later." \
                "Remove it and rerun this script."
        print_step "Using the existing $venv_directory"
    else
        find_python
        "$base_python" -c 'import ensurepip, venv' 2>/dev/null ||
            exit_with_error "$base_python has no venv module." \
                "On Debian and Ubuntu, run: sudo apt install python3-venv"
        print_step "Creating $venv_directory"
        "$base_python" -m venv "$venv_directory" ||
            exit_with_error "Failed to create $venv_directory."
    fi
    # A venv created by uv does not include pip.
    "$venv_python" -m pip --version >/dev/null 2>&1 ||
        "$venv_python" -m ensurepip >/dev/null ||
        exit_with_error "$venv_directory has no pip. Remove it and rerun this script."
}

install_packages() {
    print_step "Installing Penline and its dependencies"
    "$venv_python" -m pip show --quiet torch 2>/dev/null ||
        echo "PyTorch takes a few minutes. Its default Linux build includes CUDA and needs about 6 GB."
    "$venv_python" -m pip install --quiet --editable "${clone_directory}[dev]" "$@" ||
        exit_with_error "pip install failed. Fix the error above and rerun this script."
}

# Succeeds if `symlink_path` points into the venv of a Penline clone, or of a deleted directory.
is_managed_symlink() {
    [ -L "$symlink_path" ] || return 1
    target_path=$(readlink "$symlink_path")
    target_clone_directory=${target_path%/.venv/bin/penline}
    [ "$target_clone_directory" != "$target_path" ] || return 1
    [ -d "$target_clone_directory/server/penline" ] || [ ! -e "$symlink_path" ]
}

create_symlink() {
    print_step "Creating the symlink $symlink_path"
    if { [ -e "$symlink_path" ] || [ -L "$symlink_path" ]; } && ! is_managed_symlink; then
        echo "Skipped: $symlink_path exists and was not created by this script."
        return 1
    fi
    mkdir -p "$bin_directory" && ln -sf "$executable_path" "$symlink_path"
}

print_setup_instructions() {
    print_step "Penline is installed. To set up your editor:"
    cat <<END

VS Code (requires Node 26 or later; see docs/vscode.md)
    cd "$clone_directory/clients/vscode"
    npm ci && npm run package && code --install-extension penline.vsix

Neovim 0.12, in init.lua (see docs/neovim.md)
    vim.opt.runtimepath:append("$clone_directory/clients/nvim")

To run the tests in the clone
    .venv/bin/pytest
END
    if [ "$has_symlink" = no ]; then
        cat <<END

No symlink was created, so set penline.server_path in VS Code, or vim.g.penline.cmd in
Neovim, to the path of the executable:
    $executable_path
END
    elif [ "$(command -v penline || true)" != "$symlink_path" ]; then
        printf '\nTo run penline in a terminal, prepend %s to PATH.\n' "$bin_directory"
    fi
}

case ${1:-} in -h | --help) print_usage && exit ;; esac

clone_directory=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)
venv_directory=$clone_directory/.venv
venv_python=$venv_directory/bin/python
executable_path=$venv_directory/bin/penline
bin_directory=${XDG_BIN_HOME:-$HOME/.local/bin}
symlink_path=$bin_directory/penline

ensure_venv
install_packages "$@"
if create_symlink; then has_symlink=yes; else has_symlink=no; fi
print_step "Downloading the model if it is not cached, and running the demo"
"$executable_path" demo ||
    exit_with_error "Penline is installed, but its demo failed." \
        "To diagnose the failure, run: $executable_path doctor"
print_setup_instructions
