import { Button } from "../Button";
import { Icon } from "../Icon";
import type { ChangesPart } from "../protocol";
import { ChangeList } from "./ChangeList";

const TITLES = {
  applied: "Applied",
  partial: "Partly applied",
  withheld: "Not applied",
  undone: "Undone",
  overwritten: "Applied, then overwritten",
  none: "Nothing of yours changed",
};

export function ChangeCard(props: {
  card: ChangesPart;
  onUndo(): void;
  onReview(): void;
  onPull(name: string): void;
}) {
  const { card, onUndo, onReview, onPull } = props;
  return (
    <div class={`ods-card ods-${card.outcome}`} role="group" aria-label="Changes">
      <div class="ods-card-title">
        {card.outcome === "applied" && <Icon name="check" />}
        <strong>{TITLES[card.outcome]}</strong>
        {card.can_review && (
          <Button icon="retry" variant="text" onClick={onReview}>
            Review again
          </Button>
        )}
        {card.can_undo && (
          <Button icon="undo" variant="text" onClick={onUndo}>
            Undo
          </Button>
        )}
      </div>
      <ChangeList changes={card.changes} warnings={card.warnings} onPull={onPull} />
    </div>
  );
}
