"""`moorage completion`.

The scripts know no command: they ask `moorage __complete`, so one that was saved stays right after an upgrade.
"""

from typing import Annotated, Literal

from typer import Argument

_SCRIPTS = {
    "bash": r"""_moorage() {
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
            :files) compopt -o default ;;
            ?*) COMPREPLY+=("${line%%$'\t'*}") ;;
        esac
    done < <("${1/#\~/$HOME}" __complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -F _moorage moorage""",
    "zsh": r"""#compdef moorage
_moorage() {
    local -a found=(${(f)"$(${~words[1]} __complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compset -P '--[^=]#='
    if [[ $found == :files ]]; then
        _files
    else
        found=("${(@)found/$'\t'/:}")
        _describe moorage found
    fi
}
if [[ $funcstack[1] == _moorage ]]; then _moorage; else compdef _moorage moorage; fi""",
    "fish": r"""function __moorage_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l flag (string match -r -- '^--[^=]*=' "$typed")
    set -l found ($words[1] __complete -- $words[2..] "$typed" 2>/dev/null)
    if test "$found" = :files
        set found (__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$typed"))
    end
    printf '%s\n' "$flag"$found
end
complete -c moorage -f -a '(__moorage_complete)'""",
}


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Argument(metavar="bash|zsh|fish")]) -> None:
    """Print the script that completes commands, options and their choices.

    \b
    echo 'source <(moorage completion bash)' >> ~/.bashrc
    echo 'source <(moorage completion zsh)' >> ~/.zshrc
    moorage completion fish > ~/.config/fish/completions/moorage.fish
    """
    print(_SCRIPTS[shell])
