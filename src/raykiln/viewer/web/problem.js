/** Something to tell the user: a title, the cause, and perhaps a command that mends it. */
export class Problem extends Error {
  constructor(title, cause, command = "") {
    super(cause);
    this.title = title;
    this.command = command;
  }
}

/** Thrown by the readers, which do not know the file's name. */
export class Damaged extends Error {}
export class TooLarge extends Error {}

/** A name as one harmless word of a shell command. */
function shellWord(name) {
  const path = name.startsWith("-") ? `./${name}` : name;
  return /^[\w./+-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

/** The command that makes a file of `bytes` small enough to try again. */
export function compressCommand(name, bytes) {
  const megabytes = Math.max(Math.min(Math.floor(bytes / 4e6), 60), 1);
  const smaller = shellWord(`${name.replace(/\.npz$/i, "")}-small.npz`);
  return `raykiln compress ${shellWord(name)} --out ${smaller} --max-size ${megabytes}MB`;
}
