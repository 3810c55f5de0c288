/** Something to tell the user: a title, the cause, and perhaps a command that mends it. */
export class Problem extends Error {
  constructor(title, cause, command = "") {
    super(cause);
    this.title = title;
    this.command = command;
  }

  /** Adds the words for a published page, whose reader has neither the file nor raykiln. */
  forVisitors(title, cause) {
    this.visitorVersion = new Problem(title, cause);
    return this;
  }
}

/** Thrown by the readers, which do not know the file's name. */
export class Damaged extends Error {}
export class TooLarge extends Error {}

/** A model's name without its suffix. */
export const stem = (name) => name.replace(/\.(npz|(compressed\.)?ply|spz|sog|splat)$/i, "");

/** A name as one harmless word of a shell command. */
export function shellWord(name) {
  const path = name.startsWith("-") ? `./${name}` : name;
  return /^[\w./+-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

/** The command that makes a file of `bytes` small enough to try again. */
export function shrinkCommand(name, bytes) {
  const [verb, suffix] = /\.npz$/i.test(name) ? ["compress", "npz"] : ["export", "sog"];
  const megabytes = Math.max(Math.min(Math.floor(bytes / 4e6), 60), 1);
  const smaller = shellWord(`${stem(name)}-small.${suffix}`);
  return `raykiln ${verb} ${shellWord(name)} --out ${smaller} --max-size ${megabytes}MB`;
}
