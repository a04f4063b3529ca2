# shellcheck shell=bash

_reprise() {
  mapfile -t COMPREPLY < <(reprise-complete "${COMP_WORDS[@]:0:COMP_CWORD}" "${COMP_WORDS[COMP_CWORD]}" 2>/dev/null | cut -f1)
}

complete -o default -F _reprise reprise
